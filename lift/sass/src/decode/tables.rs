//! The tables that ship, as the build script compiled them.

use std::borrow::Cow;

use recubin_sass_table::AddressWidth::*;
use recubin_sass_table::FloatFormat::*;
use recubin_sass_table::Source::*;
use recubin_sass_table::*;

pub(crate) static TABLES: &[Table] = include!(concat!(env!("OUT_DIR"), "/tables.rs"));
