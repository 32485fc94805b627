//! The primitives that the model checker replaces.
