//! Serves an app's static files.
