//! What the API and the command line refuse, and how the application's closures fail.

use super::callbacks::MAX_NESTING;
use super::data::descriptor::MAX_DEPTH;
use crate::diagnostic::{counted, errors};
use crate::syntax::MAX_SOURCE_BYTES;
use crate::types::{MAX_RANK, MAX_VALUE_BYTES, Scalar, Type};
use std::io;
use std::path::PathBuf;

errors! {
    pub enum SourceError: Refused {
        Unreadable { cause: io::Error } => ("{cause}");
        TooLong => ("it is longer than a source may be, which is {MAX_SOURCE_BYTES} bytes");
        NotUtf8 { line: usize } => ("line {line} is not UTF-8; save the file in that encoding");
        FilesForbidden => ("scripts may not touch files here");
        Reading { path: PathBuf } => .prefix(format_args!("cannot read {}", path.display()));
    }
}

errors! {
    pub enum ScriptError: Refused {
        NoSuchParam { name: String, params: Vec<String>, similar: Option<String> } =>
            ("this script has no `param` named `{name}`").suggest(similar)
            .when(!params.is_empty(), |wording| wording.note(format!("it has `{}`", params.join("`, `"))));
        InValue { name: String, ty: Type } => .note(format!("in the value given for `{name}`, whose type is `{ty}`"));
        NeedsValue { name: String } => ("this kernel needs a value for `{name}`: add `{name}=…`");
        NeedsFunction { name: String } => ("this kernel needs a function for `{name}`: add `{name}=NAME`");
        GenericNotScalar { name: String } => ("`{name}` must be a scalar type here, such as `f32`");
        UnusedValue { kernel: String, name: String } =>
            ("`{kernel}` has no `const` parameter, function, extent or generic named `{name}`");
    }
}

errors! {
    pub enum DescriptorError: Refused {
        BadName { name: String, what: String } => ("`{name}` cannot name a {what}: it is reserved, or not an identifier");
        TooLarge => ("this type is over the {MAX_VALUE_BYTES} bytes that a value may have");
        EnumLayout { name: String } => ("`{name}` must be one byte that counts its variants from 0, in the order listed")
            .help("give it `#[repr(u8)]`, and no numbers of its own");
        NoBytes { ty: Type } => ("`{ty}` has no bytes");
        TooDeep => ("this type nests more than {MAX_DEPTH} deep");
        NoSuchScalar { name: String } => ("`{name}` is no scalar type");
        FieldTwice { name: String, field: String } => ("`{name}` has two fields called `{field}`");
        Offset { name: String, field: String, found: usize, in_c: usize } =>
            ("`{name}.{field}` is at offset {found}, where C puts it at {in_c}").help(USE_REPR_C);
        OverAligned { ty: Type } => ("`{ty}` is over-aligned, so it is copied, and cannot be used where it lies");
        Size { ty: Type, size: usize, align: usize } =>
            ("`{ty}` has size {size} and alignment {align}, and in C {} and {}", ty.size(), ty.align()).help(USE_REPR_C);
    }
}

const USE_REPR_C: &str = "give it a plain `#[repr(C)]`, and list its fields in order";

errors! {
    pub enum ValueError: Refused {
        Inexact { from: Scalar, to: Scalar, number: String } => ("`{to}` cannot hold the `{from}` {number} exactly");
        ElementCount { expected: usize, found: usize } => ("expected {}, found {found}", counted(*expected, "element"));
        MissingField { field: String } => ("the field `{field}` is missing");
        FieldTwice { field: String } => ("the field `{field}` is given twice");
        NoSuchField { ty: Type, field: String } => ("`{ty}` has no field `{field}`");
        NoSuchPart { ty: Type, position: usize } => ("`{ty}` has no part {position}");
        NoFieldAfter { last: String } => ("there is no field after `{last}`");
        NoSuchVariant { ty: Type, variant: String } => ("`{ty}` has no variant `{variant}`");
        ByteCount { ty: Type, found: usize } => ("`{ty}` has {}, and these are {found}", counted(ty.size(), "byte"));
        Several { ty: Type } => ("expected `{ty}`, found several values");
        At { path: String } => .prefix(format_args!("`{path}`"));
        InElement { index: usize } => .prefix(format_args!("element {index}"));
    }
}

errors! {
    pub enum ArrayError: Refused {
        NoElementType => ("no values have no type: use `zeros_of`");
        Rank { rank: usize } => ("an array has 1 to {MAX_RANK} axes, and this has {rank}");
        FillCount { len: usize, given: usize } => ("cannot fill {len} elements from {given}");
        StrideCount { rank: usize, found: usize } => ("an array of rank {rank} has as many strides, and these are {found}");
        OutsideMemory => ("with these strides from this address, the elements do not all lie in memory");
        Misaligned { element: Type } =>
            ("the address and the strides of an array of `{element}` must be multiples of {}", element.align())
            .help("copy it to aligned memory");
        NoSuchAxis { shape: Vec<usize>, axis: usize } => ("the shape {shape:?} has no axis {axis}");
        SliceRange { start: usize, end: usize, len: usize } => ("the slice {start}..{end} is out of range for length {len}");
    }
}

errors! {
    pub enum ArgumentError: Refused {
        NotShapeable => ("only a borrowed array or slice can be given a shape");
        ShapeCount { count: usize, shape: Vec<usize> } => ("cannot give {count} elements the shape {shape:?}");
        OtherEngine { what: &'static str } => ("this {what} belongs to another engine");
        OtherDevice { found: String, call: String } => ("it is on {found}, and an earlier array is on {call}")
            .help("move them to one device");
        PartCount { element: Type, len: usize, shape: Vec<usize> } =>
            ("for elements of `{element}` an axis must have {len} parts, and the last of {shape:?} has not");
        PartsApart { element: Type } => ("for elements of `{element}` the last axis must have no gaps")
            .help("copy it to row-major order");
        NotOneValue => ("this takes one value, or an `Array` of one element");
        ChangedCopy { ty: Type } => ("the call has assigned to its `&mut {ty}`, of which the caller shares only the arrays' elements")
            .help("have the function return the new value");
        NotDownloadable => ("only an `Array` can be downloaded");
        OnlyForCall => ("this is only for a call or a launch, and cannot be kept in a variable");
        Setting { name: String } => .prefix(format_args!("cannot set `{name}`"));
    }
}

errors! {
    pub enum ResultError: Refused {
        Expected { what: String, found: Type } => ("expected {what}, found `{found}`");
        Taking => .prefix("cannot take the result as this Rust type");
    }
}

errors! {
    pub enum RegisterError: Refused {
        NotAStruct { ty: Type } => ("only a struct or an enum can be registered, and `{ty}` is neither");
        Generic => ("it has generics");
        BuiltInName => ("that is the name of a built-in type");
        PrivateName => ("a name that starts with `_` is private");
        NameTaken => ("that name is taken");
        UnlikeNamesake => .prefix("that name is taken");
        Registering { name: String } => .prefix(format_args!("cannot register `{name}`"));
    }
}

errors! {
    pub enum SettingError: Refused {
        Threads { count: usize } => ("an engine has 1 to {} threads, and not {count}", crate::device::cpu::MAX_THREADS);
    }
}

errors! {
    pub enum ReentryError: Refused {
        InListener => ("a callback for printing, warnings or imports cannot run gk code");
        EvalUnderWay => ("an `eval` is under way, and a host function may not wait for it");
    }
}

errors! {
    pub enum ApplicationError: Fault {
        Panicked { text: String } => ("a Rust callback panicked: {text}");
        TooDeep => ("host functions nest more than {MAX_NESTING} deep");
        Failed { message: String } => ("{message}");
        CannotPrint { cause: io::Error } => ("cannot print: {cause}");
        OutOfMemory { count: usize } => ("out of memory: cannot allocate {count} elements on the host");
        NoTimer { cause: io::Error } => ("cannot start a thread to watch the deadline: {cause}");
    }
}
