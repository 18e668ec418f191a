//! The checker's errors. A type is held as its text, because parts of it may still be unknown.

use super::body::{MAX_ALTERNATIVES, MAX_NESTING, MAX_THREADS};
use super::instance::{MAX_GENERIC_DEPTH, MAX_GENERIC_INSTANCES};
use super::modules::MAX_IMPORT_DEPTH;
use crate::diagnostic::{Span, counted, errors};
use crate::types::{MAX_RANK, MAX_VALUE_BYTES, Scalar, Type, Variant};
use std::path::PathBuf;
use std::sync::Arc;

type Name = Arc<str>;
type Ty = String;

fn listed(names: &[Name]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Namespace {
    Value,
    Function,
    Type,
}

/// What to write in place of a name that Rust has.
fn in_place_of_rust(name: &str) -> Option<&'static str> {
    Some(match name {
        "usize" | "isize" => "indices and lengths are `i64`",
        "String" => "text is `str`",
        "iter" | "into_iter" => "`for x in a` goes over an array or a list as it is",
        _ => return None,
    })
}

errors! {
    pub enum NameError: Refused {
        Unknown { namespace: Namespace, name: Name, similar: Option<String> } =>
            ("cannot find the {} `{name}`", ["value", "function", "type"][*namespace as usize]).suggest(similar)
                .when(in_place_of_rust(name).is_some(), |wording| wording.help(in_place_of_rust(name).unwrap_or_default()));
        Ambiguous { name: Name, first: Span, second: Span } => ("`{name}` could mean either of two items")
            .related(*first, "this one").related(*second, "or this one")
            .help("import one file under a name: `use \"file.gk\" as name;`");
        NoImport { name: Name, similar: Option<String> } => ("no import is named `{name}`").suggest(similar);
        NoItem { prefix: Name, name: Name, similar: Option<String> } =>
            ("`{prefix}` has no item `{name}`").suggest(similar);
        NoTypeConstant { ty: Ty, name: Name, known: Vec<Name> } => ("`{ty}` has no constant `{name}`")
            .when(!known.is_empty(), |wording| wording.note(format!("it has {}", listed(known))));
        NoMember { ty: Ty, name: Name, similar: Option<String> } => ("the type `{ty}` has no `{name}`").suggest(similar);
        NotType { ty: Ty, name: Name } => ("`{ty}::{name}` is not a type");
        UsePrefix { ty: Name, name: Name } => .help(format!("the variant is written `{ty}::{name}`"));
        Unprefixed { name: Name } => .help(format!("write `{name}` with no prefix"));
        Private { name: Name } => ("`{name}` is private to its file");
        Underscore => ("`_` has no value");
        TopLevelVariable { name: Name } => ("an item cannot see the top-level variable `{name}`")
            .help("pass it as a parameter, or make it a `const`");
        TypeAsValue { name: Name } => ("`{name}` is a type, not a value");
        FunctionAsValue { name: Name } => ("`{name}` is a function, not a value").help(format!("call it: `{name}(…)`"));
        DefinedTwice { name: Name, first: Span, is_function: bool } => ("`{name}` is defined twice")
            .related(*first, "first defined here")
            .when(*is_function, |wording| {
                wording.help("functions that share a name differ in the number or the types of their parameters")
            });
        DeclaredTwice { what: &'static str, name: Name } => ("the {what} `{name}` is declared twice");
        Unreadable { path: PathBuf } => .prefix(format_args!("cannot import `{}`", path.display()));
        ImportsTooDeep => ("imports nest more than {MAX_IMPORT_DEPTH} deep");
    }
}

errors! {
    pub enum TypeError: Refused {
        Mismatch { expected: Ty, found: Ty } => ("expected `{expected}`, found `{found}`")
            .when(expected == found, |wording| {
                wording.note("these are two types of one name: one was redefined, or comes from another file")
            });
        StaysInteger => .note("an index is always an integer, and so is a quotient of integer literals")
            .help("convert the integer with `as`, or divide floats: `1.0 / 2.0`");
        UseCast { to: Ty } => .help(format!("nothing converts by itself: write `as {to}`"));
        UseConvert { to: Ty } => .help(format!("`convert::<{to}>(a)` converts the elements of an array"));
        OtherOperand { span: Span, operator: &'static str } =>
            .related(*span, format!("the other operand of `{operator}`"));
        NotYetKnown => ("the type of this must be known here").help("give it a type");
        NotInferred { ty: Ty } => ("cannot infer the type `{ty}` here")
            .help("name it, as in `zeros::<f32>(n)`, `Vec::<f32>::new()` or `let x: f32 = …`");
        TooComplex => ("the type here is too complex");
        TooLarge { ty: Ty } => ("`{ty}` is larger than a value may be, which is {MAX_VALUE_BYTES} bytes")
            .help("keep large data in an `Array`");
        Recursive { name: Name } => ("the type `{name}` contains itself");
        NotStorable { ty: Ty } => ("`{ty}` is for parameters and locals: it cannot be stored or returned");
        ElementNotPlain { ty: Ty } => ("the elements of an array are plain, and `{ty}` is not");
        BorrowFixedArray { element: Ty, writable: bool } => .help(format!(
            "borrow a list, as `&{0}Vec<{element}>`, or a fixed array of a constant length, as `&{0}[{element}; 4]`",
            if *writable { "mut " } else { "" }
        ));
        NumberAsType => ("expected a type, found a number");
        TypeAsNumber => ("expected a number, found a type");
        BadRank { rank: usize } => ("an array has 1 to {MAX_RANK} axes, and this has {rank}");
        NoElementType { name: Name } => ("write the element type: `{name}<f32>`");
        GenericCount { name: Name, takes: usize } => ("`{name}` takes {}", counted(*takes, "generic argument"));
        NotInteger { found: Ty } => ("expected an integer, found `{found}`");
        DoesNotFit { ty: Ty, is_literal: bool } =>
            ("this {} does not fit `{ty}`", if *is_literal { "number" } else { "constant" });
        TextTooLong { bytes: usize, capacity: usize } =>
            ("this text has {}, and only {capacity} fit", counted(*bytes, "byte"));

        BadOperand { operator: &'static str, found: Ty } => ("`{operator}` does not apply to `{found}`");
        NoOperator { operator: &'static str, types: Vec<Ty>, function: Name } =>
            ("`{operator}` does not apply to `{}`", types.join("` and `"))
            .help(format!("on a struct or an enum it calls a function `{function}`, and none takes these"));
        UseFormat => .help("`format` makes text of any value: `format(\"{} items\", n)`");
        XorIsNotPower => .help("`^` is exclusive or; a power of floats is `pow(x, y)`");
        NoPowerOperator => ("there is no `**` operator")
            .help("for a power, write `pow(x, y)`, which takes floats, or multiply: `x * x`");
        Unsigned { ty: Ty } => ("`-` does not apply to `{ty}`, which has no sign");
        ShapesDiffer { left: Ty, right: Ty } => ("`{left}` and `{right}` differ in shape");
        ReduceMask => .help("`all(…)` or `any(…)` makes one `bool` of an array, and `&` and `|` combine two arrays");
        CountTrue => .help("`count_nonzero` counts what is `true`, and `as i64` makes a number of it");
        CastToBool => ("nothing casts to `bool`").help("compare instead: `x != 0`");
        BadCast { from: Ty, to: Ty } => ("`{from}` does not cast to `{to}`");
        NotBorrow { found: Ty } => ("`*` applies to a borrow of one value, not to `{found}`");
        NotIndexable { found: Ty } => ("`{found}` cannot be indexed");
        SlicedList => ("a `Vec` cannot be sliced").help("`array(list)` gives an array, which can");
        SubscriptCount { rank: usize, found: usize } =>
            ("this has {}, but {found} subscripts", counted(*rank, "dimension"));
        NotIterable { found: Ty } => ("a `for` runs over a range, a fixed array, an array, a view or a `Vec`, not `{found}`");
        NoElse { found: Ty } => ("an `if` with no `else` has no value, but this gives `{found}`");
        NotDeviceOrStream { found: Ty } => ("`on` takes a `Device` or a `Stream`, not `{found}`");

        NotStruct { name: Name, variant: Option<Name> } => ("`{name}` is not a struct")
            .with(variant, |wording, variant| wording.help(format!("name one of its variants, as in `{name}::{variant}`")));
        MatchOnEnum => .help("the fields of an enum are read with `match` or `if let`");
        BaseOfVariant => ("a variant takes no fields from another value");
        NoField { ty: Ty, name: Name, fields: Vec<Name>, similar: Option<String> } => ("`{ty}` has no field `{name}`")
            .when(!fields.is_empty(), |wording| wording.help(format!("its fields are {}", listed(fields))))
            .suggest(similar);
        CallMethod { name: Name } => .help(format!("`{name}` is a function: write `.{name}()`"));
        FieldTwice { name: Name } => ("`{name}` is given twice");
        MissingFields { name: Name, missing: Vec<Name> } => ("this `{name}` lacks {}", listed(missing));
        FieldCount { name: Name, has: usize, found: usize } =>
            ("`{name}` has {}, and this gives {found}", counted(*has, "field"));
    }
}

errors! {
    /// Why a place may not be written.
    pub enum ReadOnly: Refused {
        Borrowed { name: Option<Name> } =>
            ("{} is a read-only borrow", name.as_ref().map_or("it".into(), |name| format!("`{name}`")));
        Constant => ("it is a constant");
        Selection => ("an array as a subscript gives a copy")
            .help("only `a[mask] = x` writes in place, as in `a.mass[mask] = x`; to update, write `a[..] = where(mask, a + x, a)`");
        NotMut { name: Name } => ("`{name}` is not `mut`");
    }
}

errors! {
    #[derive(Clone)]
    pub enum StatementError: Refused {
        NotWritable { is_assignment: bool } =>
            .prefix(if *is_assignment { "cannot assign to this" } else { "cannot borrow this for writing" });
        DeclareMut { name: Name, declared: Span } => .related(*declared, format!("declare it as `mut {name}`"));
        BindsCopy { name: Name } =>
            .help(format!("a pattern binds a copy: assign the whole value that was matched, or bind `mut {name}` to change the copy"));
        DeclareMutBorrow { declared: Span } => .related(*declared, "make this `&mut`");
        CopyToChange { name: Name } => .help(format!("declare a variable that can change: `let mut {name} = {name};`"));
        NotAssignable => ("this cannot be assigned to");
        Rebound { is_view: bool } => ("a view or function variable cannot be given a new value")
            .when(*is_view, |wording| wording.help("to write every element, assign to `[..]` of it"));
        OutsideLoop { keyword: &'static str } => ("this `{keyword}` is not in a loop's body");
        OutsideFunction => ("this `return` is not in a function or kernel");
        NestedParam => ("a `param` stands at the top level of a script");
        BadParamType { ty: Ty } => ("a `param` is a plain value or a `str`, not `{ty}`");
        NestedItem => ("only a `const` can be declared inside a body").help("move this to the top level of the file");
        SharedNotPlain => ("shared memory holds plain values");
        BlockOperationOnHost => ("only a block kernel can do this, and here it runs on the host");
        NestsTooDeep => ("this nests more than {MAX_NESTING} deep");
    }
}

errors! {
    pub enum ItemError: Refused {
        UnknownAttribute { name: Name, similar: Option<String> } => ("`#[{name}]` means nothing here").suggest(similar);
        UnknownBound => ("a bound is `Number`, `Integer` or `Float`");
        VariantCount { count: usize } => ("an enum has 1 to {} variants, and this has {count}", Variant::MAX_COUNT);
        BadOwner { ty: Ty } => ("an `impl` is for a struct or an enum, not `{ty}`")
            .help("write a plain function: `x.f()` calls `f(x)`");
        NoBody { name: Name } => ("the function `{name}` has no body");
        SharedInFlatKernel => ("only a block kernel has shared memory");
        HostOnlyParam { ty: Ty } => ("a kernel cannot take `{ty}`, which is for host code");
        ArrayParam { ty: Ty } => ("a kernel takes a view, such as `&[T; n]` or `&mut [T; n]`, not `{ty}`");
        BundleByValue { ty: Ty, is_fixed_array: bool } =>
            ("a kernel borrows a bundle: write `&{}`", if *is_fixed_array { format!("({ty})") } else { ty.clone() });
        BadKernelIndex => ("a kernel's index is a plain name, and runs over a range such as `0..n`");
        TooManyRanges { most: usize } => ("at most {most} ranges may stand here");
        BadThreadRange => ("threads run from 0 in steps of 1");
        BadThreadCount { count: i64 } => ("this block has {count} threads, and a block has 1 to {MAX_THREADS}");
        InstancesTooDeep => ("generic instances nest more than {MAX_GENERIC_DEPTH} deep");
        TooManyInstances => ("there are more than {MAX_GENERIC_INSTANCES} generic instances");
        InLibrary { name: Option<Name> } => .label("")
            .note(name.as_ref().map_or("inside the library".into(), |name| format!("inside the library's `{name}`")));
        InInstance { name: Name, generics: Vec<(Name, Ty)>, used: Span } => .related(*used, format!(
            "`{name}` is used here with {}",
            generics.iter().map(|(name, ty)| format!("{name} = {ty}")).collect::<Vec<_>>().join(", ")
        ));
    }
}

errors! {
    pub enum ConstantError: Refused {
        NotConstant { name: Name } => ("`{name}` is not a constant").help(
            "a constant expression uses literals, `const` items, `const` parameters and the extents of `const` views"
        );
        Cyclic { name: Name } => ("the constant `{name}` depends on itself");
        NeedsItself { name: Name } => ("`{name}` cannot run: it has errors, or a constant in it needs its own result");
        ComputedText => ("a constant `str` is a literal");
        NotPlain { ty: Ty } => ("a constant must be plain, and `{ty}` is not");
        NotInteger => ("expected an integer constant");
        BadLength { number: i128 } => ("{number} is not a valid length");
        NotOneValue { ty: Ty } => ("expected a value of type `{ty}`");
        Computing => .note("while computing a constant");
    }
}

errors! {
    pub enum CallError: Refused {
        ArgumentCount { name: Name, takes: Vec<usize>, found: usize } => (
            "`{name}` takes {}{}, and this gives {found}",
            match takes[..] {
                [first, _, .., last] if last - first + 1 == takes.len() => format!("{first} to "),
                _ => takes[..takes.len() - 1].iter().map(|count| format!("{count} or ")).collect(),
            },
            counted(takes[takes.len() - 1], "argument")
        );
        NoOverload { name: Name, first: Ty } => ("no `{name}` takes `{first}` as its first argument");
        NoForm { name: Name, args: Vec<Ty> } => ("no `{name}` takes `({})`", args.join(", "));
        Unsupported { ty: Ty } => ("this call cannot work on `{ty}`");
        Ambiguous { name: Name } => ("this call fits more than one `{name}` equally well")
            .help("give each literal a type, as in `2u8`");
        NoReceiver { ty: Ty, name: Name } => ("`{name}` takes no `self`").help(format!("call it as `{ty}::{name}(…)`"));
        NoSuchParam { function: Name, name: Name, similar: Option<String> } =>
            ("`{function}` has no parameter `{name}`").suggest(similar);
        ArgumentTwice { name: Name } => ("this call gives `{name}` twice");
        NoArgument { name: Name } => ("this call gives no `{name}`, which has no default");
        NeedsName { name: Name } => ("`{name}` is given by name only").help(format!("write `{name} = …`"));
        NeedlessName => ("this call takes no argument by name")
            .help("give them in order; a struct's fields are named in braces, as in `Point { x: 1, y: 2 }`");
        PositionAfterName => ("an argument with no name cannot follow a named one");
        DefinedHere { span: Span } => .related(*span, "defined here");
        DeclaredAs { name: Name, declaration: String } => .note(format!("`{name}` is declared as `{declaration}`"));
        OutOfBound { name: Option<Name>, bound: Name, found: Ty } => (
            "{} takes {}s, not `{found}`",
            name.as_ref().map_or("this call".into(), |name| format!("`{name}`")),
            bound.to_lowercase()
        );
        ConstArgumentUnknown { name: Name } =>
            ("the type of this depends on `const` arguments of `{name}`, which must be constants here");
        NeedsMut { place: Option<String> } => ("this argument is written to, so it needs `&mut`").help(match place {
            Some(place) => format!("write `&mut {place}`"),
            None => "pass `&mut` of a variable, which receives what is written".into(),
        });
        NoAxis { name: Name } => .help(format!(
            "this argument receives the result; an axis is given by name: `{name}(a, axis = 0)`"
        ));
        NeedlessMut => ("this parameter takes a copy, not a borrow").help("remove the `&mut`");
        NotFixedArray { found: Ty } => ("expected a fixed array such as `[1, 2]`, found `{found}`");
        NeedsSharedSize => ("the argument of a `&shared` parameter is `shared(len)`");
        StraySharedSize => ("`shared(…)` is only the argument of a kernel's `&shared` parameter");
        StrayClosure => ("a closure is written as an argument, or is given a name by `let`");
        ClosureParams { takes: usize, found: usize } =>
            ("this closure takes {}, and is given {found}", counted(*takes, "parameter"));

        NoLayout { ty: Ty } => ("`{ty}` is not plain, so it has no layout");
        FieldNotLiteral => ("`offset_of` takes the field's name as a literal");
        NotParsed { ty: Ty } => ("`parse` gives a number or a `bool`, not `{ty}`");
        NotAtomic { name: Name, ty: Ty } => ("`{name}` does not take `{ty}`");
        NotNumeric { name: Name, ty: Ty } =>
            ("`{name}` takes numbers, and plain values and arrays made of them, not `{ty}`");
        NotSendable { name: Name, ty: Ty } => ("`{name}` cannot send `{ty}` to another PE");
        NotDense { name: Name, ty: Ty } =>
            ("`{name}` takes plain types with no `bool` and no padding, and `{ty}` is not one");
        SizesDiffer { from: Type, to: Type } => ("`{from}` has {} bytes, and `{to}` has {}", from.size(), to.size());
        NotWider { from: Ty, to: Ty } => ("a result of `{to}` cannot receive the products of `{from}`")
            .help("its type is the same, or a wider one of that kind, as `f32` is for `f16` and `i32` for `i8`");

        NoCondition => ("`assert` takes a condition");
        NoFormatString => ("the first of several arguments is a format string")
            .help("for example `print(\"{} {}\", a, b)`");
        TooFewFormatArguments { found: usize } =>
            ("this format string needs more than the {} given", counted(*found, "argument"));
        UnusedFormatArgument => ("the format string never uses this argument").help("add a `{}` for it");
        BadWidth { found: Ty } => ("a width or precision is an integer, not `{found}`");
        IntegerFormat { found: Ty } => ("this format is for integers, not `{found}`");
        PrintedFunction => ("a function cannot be printed");
    }
}

errors! {
    pub enum RustCallError: Refused {
        NoSuchFunction { name: String, only_kernels: bool, similar: Option<String> } =>
            ("there is no {} named `{name}`", if *only_kernels { "kernel" } else { "function" }).suggest(similar);
        NoSuchType { name: String } => ("there is no plain type named `{name}`");
        NoSuchConstant { name: String } => ("there is no constant named `{name}`");
        BuiltIn { name: Name } => ("`{name}` is built in, and cannot be called from outside gk")
            .help("call it from a function in gk");
        GenericUnknown { generic: Name, name: Name } => ("these arguments do not say what `{generic}` of `{name}` is")
            .help("give its generic arguments");
        NotGenerics => ("these are not generic arguments");
        InArgument { param: Name, name: Name } => .prefix(format_args!("bad argument for `{param}` of `{name}`"));
        InField { field: Name } => .prefix(format_args!("the field `{field}`"));
        Function => ("one cannot pass a function in this way").help("pass a function or kernel of a module");
        Refused { reason: Name } => ("{reason}");
        ListAsArray => ("it takes an array, and this is a list");
        WrittenList => ("a `Vec` from outside gk is a copy, so it cannot be `&mut`").help("have the function return the list");
        NeedsMut => ("it is written to, and this argument is read-only").note("Rust lends for writing with `&mut`");
        Rank { expected: Ty, found: usize } => ("expected an array of rank {expected}, found one of rank {found}");
        NeedsSharedSize { rank: usize } =>
            ("it is shared memory, so it takes a `SharedSize` of {}", counted(*rank, "extent"));
        TooManyFields { ty: Ty, has: usize } => ("`{ty}` has only {}", counted(*has, "field"));
    }
}

errors! {
    pub enum PatternError: Refused {
        NotCovered { value: String, by_match: bool } =>
            ("{} `{value}`", if *by_match { "this `match` has no arm for" } else { "this pattern does not fit" })
            .help(if *by_match { "add one, or end with `_ => …`" } else { "for a pattern that may fail, use `if let` or `match`" });
        BareVariant { prefix: Name, name: Name } => ("`{name}` here is a new variable, and takes any value")
            .help(format!("the variant is written `{prefix}::{name}`"));
        NotBoundInAll { name: Name } => ("`{name}` is not bound in every alternative");
        VariableAsBound { name: Name } => ("`{name}` is a variable, and a range in a pattern has constant bounds")
            .help("test it in a guard: `x if x < limit => …`");
        EmptyRange => ("no number is in this range");
        Float => ("a pattern cannot be a float").help("test it in a guard: `x if x == 0.5 => …`");
        SecondRest => ("a pattern has at most one `..` in each list");
        UseRest => .help("end the pattern with `..` to leave the other fields out");
        AlternativesHere => ("here a pattern cannot bind variables in several ways").help("bind a name, and `match` on that");
        TooManyAlternatives => ("this pattern binds its variables in more than {MAX_ALTERNATIVES} ways");
        TooComplex => ("it takes too long to tell whether these patterns cover every value").help("end with `_ => …`");
    }
}

errors! {
    pub enum Warning: Warning {
        Truncated { division: Span } => ("this constant is used as a float, but comes from an integer division")
            .related(*division, "this drops a remainder").help("divide floats, as in `5.0 / 3.0`");
        NarrowSum { name: Name, ty: Scalar } => ("`{name}` adds up in `{ty}`, which wraps")
            .help("widen the elements first, as in `a as i32`");
        SharedHandle { count: usize } => ("all {count} elements share the arrays and lists of this one value")
            .help("write each element out, or `push` them to a `Vec` in a loop");
        InUnusedGeneric { name: Name } => .note(format!("this becomes an error once something uses `{name}`"));
        NeverUsed { name: Name } => ("the variable `{name}` is never used").help(format!("remove it, or call it `_{name}`; for a field in a pattern, write `{name}: _`"));
    }
}
