//! Opens a native app's library.
