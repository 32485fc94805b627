//! Static files and compression, over real files.

mod caching;
mod compression;
mod conditions;
mod confinement;
mod encodings;
mod naming;
mod ranges;
mod site;
mod streaming;
