//! Filters set in the conf file.
