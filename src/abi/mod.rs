//! The C interface between the container and a native app.
