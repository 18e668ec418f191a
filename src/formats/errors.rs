//! What can go wrong with a data file.

use super::binary::Stored;
use super::table::{MAX_COLUMNS, MAX_ROW_BYTES};
use crate::diagnostic::{Diagnostic, counted, errors};
use crate::types::{MAX_RANK, MAX_VALUE_BYTES, Scalar, Type};
use std::io;
use std::path::PathBuf;

const LONGEST_QUOTED: usize = 48;
const LONGEST_LIST: usize = 24;

errors! {
    pub enum FileError: Fault {
        Loading { path: PathBuf } => .prefix(format_args!("cannot load {}", path.display()));
        Saving { path: PathBuf } => .prefix(format_args!("cannot save {}", path.display()));
        Reading { path: PathBuf } => .prefix(format_args!("cannot read {}", path.display()));
        Writing { path: PathBuf } => .prefix(format_args!("cannot write {}", path.display()));
        LongText { limit: usize } => ("it has more than {limit} bytes, which is the limit of a text").help("use `read_bytes`");
        NotText { encoding: &'static str } => ("it is not valid {encoding}").help("save it as UTF-8, or use `read_bytes`");
        Describing { path: PathBuf } => .prefix(format_args!("cannot describe {}", path.display()));
        InArray { name: String } => .prefix(format_args!("array {}", quoted(name)));
        Forbidden { path: String } => ("cannot use {path}: scripts may not touch files here");
        Io { error: io::Error } => ("{error}");
        NotAFile { is_folder: bool } => ("it is {}, not a file", if *is_folder { "a folder" } else { "a pipe or a device" });
        NoFolder { folder: PathBuf } => ("there is no folder {}", folder.display());
        Workbook => ("gk does not read or write workbooks").help("use a .csv file");
        UnknownExtension => ("the name must end in .npy, .npz, .safetensors, .png, .csv, .tsv or .txt, which tells the format");
        LoadOnly => ("gk only loads this format").help("save to a .csv or .tsv file");
        NotAPicture => ("the name of a chart ends in .svg or .png");
        NoPlots => ("this program is built without gk's `plots` feature");
        HoldsSeveral => ("this format holds the arrays of a struct by name").help("save one array to a .npy file");
        HoldsOne => ("this format holds one array").help("the arrays of a struct go in a .safetensors or .npz file");
        NotStored { name: String, ty: Type } => ("{} is of the type `{ty}`, which a file cannot hold", quoted(name));
        NoTensorType { name: String, ty: Type } => ("{} holds {ty}, for which safetensors has no type", quoted(name))
            .help("use a .npz file");
        ReservedName { name: String } => ("safetensors keeps the name {} for itself", quoted(name)).help("rename the field");
        NotOneValue { name: String, len: usize } => ("the array {} has {len} elements, and its field is one value", quoted(name));
        NeedlessName { name: String } => ("only .npz and .safetensors files hold arrays by name")
            .help(format!("leave out {name:?}"));
        NameNeeded { names: Vec<String> } => ("name one of its arrays, as in `load::<T, R>(path, name)`; it has {}", list(names));
        NoSuchArray { name: String, names: Vec<String> } => ("it has no array called {}; it has {}", quoted(name), list(names));
        Damaged { extension: &'static str, cause: Option<String> } => ("it is damaged, cut short or not a {extension} file")
            .with(cause, |wording, cause| wording.note(printable(cause)));
        CutShort { has_changed: bool } => ("{}", if *has_changed { "it changed while it was being read" } else { "the file is cut short" });
        Claims { bytes: u128, available: u64 } => .note(format!("its header claims {bytes} bytes, and there are at most {available}"));
        ShapeTooLarge { shape: Vec<usize> } => ("the shape {shape:?} is too large for any array");
        SameName { field: String, names: [(usize, String); 2] } => ("both {} match the field `{field}`",
            names.each_ref().map(|(index, name)| format!("{} (number {})", quoted(name), index + 1)).join(" and "))
            .help("rename one of them in the file");
        TextTooLong { text: String, capacity: usize } => ("{} has {} bytes, too many for [u8; {capacity}]", quoted(text), text.len());
    }
}

errors! {
    pub enum ArrayError: Fault {
        WrongRank { shape: Vec<usize>, element: Type, rank: usize } => ("it has shape {shape:?}, which is no array of {element} with rank {rank}")
            .help(format!("use `load::<{}, {}>`", element.innermost(), shape.len()));
        TooManyAxes { count: usize } => ("it has {count} axes, and an array has at most {MAX_RANK}");
        Narrows { field: String, stored: Scalar, wanted: Scalar } => ("{} holds {stored}, and {wanted} cannot hold every {stored}", subject(field))
            .help(format!("load it as {stored}, then convert"));
        NoSuchType { field: String, stored: Stored } => ("{} holds {}, for which gk has no type", subject(field), contents(stored));
        WrongType { field: String, stored: Stored, wanted: Type } => ("{} holds {}, not {wanted}", subject(field), contents(stored))
            .help("`gk describe` shows a type that fits");
        NoSuchField { field: String, wanted: String, names: Vec<String> } => ("{} has no field `{wanted}`; its fields are {}", subject(field), list(names));
        NotUnicode => ("it holds text that is not valid Unicode");
        NpyVersion { major: u8, minor: u8 } => ("it has version {major}.{minor} of the .npy format, and gk knows 1.0, 2.0 and 3.0");
        LongHeader { bytes: usize, limit: usize } => ("its header has {bytes} bytes, over the limit of {limit}");
        MissingKey { key: &'static str } => ("its header has no valid `{key}`");
        BadLiteral { rest: String } => ("the description of the data is malformed at {}",
            if rest.is_empty() { "its end".into() } else { quoted(rest) });
        BadDtype => ("the dtype is not one that NumPy writes");
        BadTypeString { text: String } => ("{} is no NumPy type string", quoted(text));
        DeepDtype => ("the dtype is nested too deeply");
        Pickled => ("it holds pickled Python objects").help("save it with a numeric or fixed-width dtype");
        PixelFields { pixel: Type } => ("a pixel's fields must have one type and be `r, g, b` or `v`, with or without `a`; {pixel}'s do not");
        SampleType { sample: Scalar } => ("a PNG holds u8 or u16, not {sample}")
            .help("scale the values to 0..255 and use `convert::<u8>`");
        ImageShape { shape: Vec<usize> } => ("a PNG has shape [h, w], or [h, w, c] with 1 to 4 channels, not {shape:?}");
        ImageSize { width: usize, height: usize } => ("a PNG cannot be {width} by {height} pixels")
            .note(format!("it needs a pixel, and the limit of its width is {}", super::image::MAX_WIDTH));
    }
}

errors! {
    pub enum DtypeError: Refused {
        Making { name: String } => .prefix(format_args!("cannot make `{name}` from this dtype"));
        BigEndian { path: String } => ("`{path}` is big-endian");
        TwoFields { path: String, field: String } => ("`{path}` has two fields called `{field}`");
        TooLarge { path: String } => ("`{path}` is over the {MAX_VALUE_BYTES} bytes that a value may have");
        Offset { path: String, given: usize, wanted: usize } => ("`{path}` is at offset {given}, where C puts it at {wanted}")
            .help("make the dtype with `align=True`");
        Size { path: String, given: usize, wanted: usize } => ("`{path}` has {given} bytes, where C gives it {wanted}")
            .help("make the dtype with `align=True`");
    }
}

errors! {
    pub enum TableError: Fault {
        OnLine { line: u64 } => .prefix(format_args!("line {line}"));
        InCell { line: u64, column: usize, name: Option<String> } => .prefix(format_args!("line {line}, column {}{}",
            column + 1, name.as_ref().map_or(String::new(), |name| format!(" ({})", quoted(name)))));
        MayBeTotals => .note("if this is a row of totals, remove it");
        Archive => ("it is a workbook or a zip archive, not text").help("export it as CSV");
        Gzip => ("it is compressed with gzip").help("unpack it first");
        Utf32 => ("it is in UTF-32").help("save it as UTF-8");
        ZeroBytes => ("it holds zero bytes, so it is not a text file");
        BadUtf16 { position: u64 } => ("its UTF-16 is damaged or cut short near byte {position}");
        UnknownEncoding { text: String } => ("{} is not in UTF-8, nor plausibly in Windows-1252", quoted(text))
            .help("save the file as UTF-8");
        LongRow { line: u64 } => ("the row on line {line} is too long to read")
            .note(format!("a row has at most {MAX_COLUMNS} cells and {} MiB", MAX_ROW_BYTES >> 20)).help("is a quote in it never closed?");
        TooManyColumns => ("a table has at most {MAX_COLUMNS} columns");
        NoColumns { element: Type } => ("{element} has nothing to put in a column");
        WrongRank { element: Type, rank: usize } => ("a table is a list of rows (rank 1) or a matrix of scalars (rank 2), not rank {rank} of {element}")
            .help("use a .npy file");
        NotOneColumn { element: Type, width: usize, separator: u8 } => ("it has {width} columns")
            .when((*separator, *width) == (b',', 2), |wording| wording.note("if its commas are decimal, give it a header"))
            .help(format!("load a matrix with `load::<{element}, 2>`, or name the columns with a struct"));
        ColumnCount { element: Type, wanted: usize, width: usize } => ("{element} needs {wanted} columns, and it has {width}");
        Empty { fields: Vec<String> } => ("it is empty, with no header that names {}", list(fields));
        NoHeader { fields: Vec<String>, line: u64, cells: Vec<String> } => ("no header names any of {}; line {line} has {}", list(fields), list(cells));
        NoSuchColumn { field: String, line: u64, cells: Vec<String> } => ("no column matches the field `{field}`; line {line} has {}", list(cells));
        PandasHeader => ("its first row may be data or pandas's column numbers").help("save it with `index=False, header=False`");
        StrayQuote => ("the quote that opens this cell is not closed at its end");
        RowWidth { line: u64, start: String, width: usize, wanted: usize, has_header: bool, separator: u8 } =>
            ("line {line}, which starts with {}, has {}, but the {} has {wanted}", quoted(start), counted(*width, "cell"),
                if *has_header { "header" } else { "first row" })
            .when(*separator == b',' && width > wanted, |wording| wording.help("a decimal comma, a thousands separator or a comma in text needs quotes"))
            .when(*width == 1, |wording| wording.help("a note under the table must be removed, or start with `#`"));
        Totals { line: u64 } => ("line {line} looks like a row of totals").help("remove it, or put its label in quotes if it is data");
        NotBool { text: String } => ("{} is not true, false, yes, no, 1 or 0", quoted(text));
        NotNumber { text: String } => ("{} is not a number", quoted(text)).with(number_advice(text), |wording, advice| wording.help(advice));
        EmptyCell { scalar: Scalar } => ("the cell is empty, which only a float can be (as NaN), not {scalar}");
        NotWhole { text: String } => ("{} is not a whole number", quoted(text)).help("load it as a float");
        Rounded { text: String } => ("{} may have lost digits in a spreadsheet", quoted(text)).help("write it in full, or load it as a float");
        OutOfRange { text: String, scalar: Scalar } => ("{} is out of the range of {scalar}", quoted(text));
        Ambiguous { text: String, mark: char } => ("`{text}` is ambiguous: its {name} may be a decimal {name} or a thousands separator, \
            and the other numbers do not settle which", name = if *mark == '.' { "point" } else { "comma" })
            .help(format!("write {} or {}0", text.replace(*mark, ""), text.replace(',', ".")));
        NotText { field: String, row: usize } => ("{}row {row} is not zero-padded UTF-8 text, which is how a table holds [u8; N]",
            if field.is_empty() { String::new() } else { format!("the field `{field}` of ") })
            .help("use a .npy file");
        Unclear => ("no row names its columns clearly").help("give it a header of distinct words, on its first line");
    }
}

errors! {
    pub enum TableWarning: Warning {
        InFile { path: PathBuf } => .prefix(path.display());
        ColumnNumbers { line: u64 } => ("line {line} is read as data, but may be pandas's column numbers")
            .help("if it is a header, save the table with `header=False`; if it is data, write its 0 as 0.0");
        SeparatorsAlone { line: u64 } => ("line {line} has only separators and is skipped, as is any other such line")
            .help("if it is a row of NaNs, save the table with `na_rep=\"NaN\"`; if it is blank, remove it");
    }
}

impl From<io::Error> for Diagnostic {
    fn from(error: io::Error) -> Diagnostic {
        let is_cut = error.kind() == io::ErrorKind::UnexpectedEof;
        if is_cut { FileError::CutShort { has_changed: false } } else { FileError::Io { error } }.into()
    }
}

/// `field` is a path such as `color.r`, or empty for the whole element.
fn subject(field: &str) -> String {
    if field.is_empty() { "it".into() } else { format!("its field `{field}`") }
}

pub fn contents(stored: &Stored) -> String {
    match stored {
        Stored::Scalar { scalar, .. } => scalar.to_string(),
        Stored::Bytes(len) => format!("text of {len} bytes"),
        Stored::Unicode { chars, .. } => format!("text of {chars} characters"),
        Stored::Array(element, len) => format!("[{}; {len}]", contents(element)),
        Stored::Record { fields, .. } => format!("records with the fields {}", list(fields.iter().map(|it| &it.name))),
        Stored::Foreign { name, .. } => name.clone(),
    }
}

fn number_advice(text: &str) -> Option<&'static str> {
    if text.contains(|c: char| c.is_ascii_digit()) && text.contains(['$', '€', '£', '¥', '%', '(']) {
        return Some("save it as a plain number, with no currency, percent sign or brackets");
    }
    let is_several = text.contains(' ') && text.split_whitespace().all(|word| word.parse::<f64>().is_ok());
    is_several.then_some("if spaces separate its cells, give the file the ending .txt")
}

/// Text from a file, made short and safe for a terminal.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(LONGEST_QUOTED).collect();
    format!("`{}{}`", printable(&start), if start.len() < text.len() { "..." } else { "" })
}

pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter().filter(|name| !name.is_empty());
    let shown: Vec<_> = names.by_ref().take(LONGEST_LIST).map(|name| quoted(name)).collect();
    match names.count() {
        _ if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
