//! What the library has gained since its first release changes the meaning of no script.

use crate::reference::{Item, all_public_items};
use crate::run;
use std::collections::BTreeSet;

/// The signatures of the first release's public items. No line is ever added.
const RELEASED: &str = include_str!("first_release.txt");

/// The names that have come to mean something, and are no items of the library.
const BUILT_IN: [&str; 13] =
    ["Vec", "Some", "None", "Self", "self", "write", "eprint", "add", "sub", "mul", "div", "rem", "neg"];

fn additions() -> Vec<Item> {
    let mut items = all_public_items();
    items.retain(|item| !RELEASED.lines().any(|line| line == item.signature));
    items
}

/// Runs `uses` with these items as its own, and then as imported ones.
fn run_both_ways(items: &str, uses: &str) -> [Result<(), String>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("script.gk");
    std::fs::write(folder.path().join("own.gk"), items).unwrap();
    [items, "use \"own.gk\";\n"].map(|start| {
        std::fs::write(&script, format!("{start}{uses}")).unwrap();
        run(&script, folder.path(), "cpu", &[]).map(drop)
    })
}

#[test]
fn all_but_the_first_release_is_marked_as_added() {
    // A type and its members need no mark, since a script's own type always hides it. A constant can have none: it would stop an extent of
    // its name from being bound.
    let is_type = |signature: &&str| ["struct ", "enum ", "type ", "impl"].iter().any(|it| signature.starts_with(it));
    let items = all_public_items();
    let unmarked: BTreeSet<&str> =
        items.iter().map(|item| &*item.signature).filter(|it| !it.contains("#[added]")).collect();
    let released: BTreeSet<&str> = RELEASED.lines().collect();
    let new: Vec<_> = unmarked.difference(&released).copied().filter(|signature| !is_type(signature)).collect();
    assert!(new.is_empty(), "these need `#[added]`: {new:#?}");
    let lost: Vec<_> = released.difference(&unmarked).collect();
    assert!(lost.is_empty(), "these are released, and must stay unmarked: {lost:#?}");
}

#[test]
fn a_script_may_give_each_added_name_to_any_item() {
    let names: BTreeSet<String> =
        additions().into_iter().map(|item| item.name).chain(BUILT_IN.map(String::from)).collect();
    assert!(names.contains("Tile") && names.contains("matmul"));
    for (item, usage) in [
        ("const NAME = 7;", "assert_eq(max(NAME, len([0; NAME])), 7);"),
        ("struct NAME { own: i64 }", "{ let x: NAME = NAME(7); assert_eq(x, NAME { own: 7 }); }"),
        ("type NAME = u8;", "assert_eq(NAME::MAX, 255);"),
        ("fn extent_NAME(a: &[i64; NAME]) -> i64 { NAME }", "assert_eq(extent_NAME([5, 6]), 2);"),
        ("fn call_NAME(NAME: fn(i64) -> i64) -> i64 { NAME(6) }", "assert_eq(call_NAME(|x| x + 1), 7);"),
        ("fn NAME(x: bool) -> i64 { 7 }", "assert_eq(map(array([true]), NAME)[0] + true.NAME(), 14);"),
        ("", "let NAME = 7; assert_eq(max(NAME, 0), 7);"),
    ] {
        let for_each_name = |text: &str| names.iter().map(|name| text.replace("NAME", name) + "\n").collect::<String>();
        assert_eq!(run_both_ways(&for_each_name(item), &for_each_name(usage)), [Ok(()), Ok(())]);
    }
}

/// The generics of a function with their brackets, and its parameters, each as a name and a type.
fn declaration(item: &Item) -> (&str, Vec<(&str, &str)>) {
    let after_name = item.signature.split_once(&format!(" {}", item.name)).unwrap().1;
    let (generics, rest) = after_name.split_once('(').unwrap();
    let (mut params, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in rest.char_indices() {
        if depth == 0 && matches!(c, ',' | ')') {
            params.extend(rest[start..at].trim().split_once(": "));
            start = at + 1;
        }
        match c {
            ')' if depth == 0 => break,
            '(' | '[' | '<' => depth += 1,
            ')' | ']' | '>' if !rest[..=at].ends_with("->") => depth -= 1,
            _ => {}
        }
    }
    (generics, params)
}

/// The types that only the library can write, and what a script writes for each.
const LOOSE_TYPES: [(&str, &str); 11] = [
    ("Shape<2>", "[i64; 2]"),
    ("Shape<S>", "[i64; S]"),
    (": OrOne", ""),
    ("Count", "i64"),
    ("Shape<R>", "[i64; R]"),
    ("Indices<R>", "i64"),
    ("Nested<", "Array<"),
    ("Elements<", "Array<"),
    ("Owned<X>", "X"),
    ("Owned<Y>", "Y"),
    ("Owned<T>", "T"),
];

/// A function like `item` that faults, with one more generic, and the type of one parameter replaced.
fn namesake(item: &Item, generic: &str, replaced: Option<(usize, &str)>) -> String {
    let (generics, params) = declaration(item);
    let generics = generics.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).into_iter();
    let generics: Vec<&str> = generics.chain([generic].into_iter().filter(|name| !name.is_empty())).collect();
    let generics = if generics.is_empty() { String::new() } else { format!("<{}>", generics.join(", ")) };
    let param = |(index, (name, ty)): (usize, &(&str, &str))| {
        format!("{name}: {}", replaced.filter(|(at, _)| *at == index).map_or(*ty, |(_, ty)| ty))
    };
    let params: Vec<String> = params.iter().enumerate().map(param).collect();
    let text = format!("fn {}{generics}({}) {{ assert(false); }}\n", item.name, params.join(", "));
    LOOSE_TYPES.iter().fold(text, |text, (loose, plain)| text.replace(loose, plain))
}

fn added_functions() -> Vec<Item> {
    additions().into_iter().filter(|item| item.signature.contains("#[added]")).collect()
}

#[test]
fn a_function_that_accepts_a_call_keeps_it() {
    let mut lost = String::new();
    for item in added_functions() {
        // A bare generic is what loses to a released function.
        let is_value =
            declaration(&item).1.first().is_some_and(|(_, ty)| !ty.starts_with("fn(") && !ty.starts_with("&mut"));
        let own = if is_value { namesake(&item, "First", Some((0, "First"))) } else { namesake(&item, "", None) };
        assert_eq!(run_both_ways(&own, ""), [Ok(()), Ok(())]);
        let outcomes = run_both_ways(&own, item.example().unwrap());
        lost.extend(outcomes.iter().any(Result::is_ok).then_some(own));
    }
    assert!(lost.is_empty(), "the library takes calls from\n{lost}");
}

#[test]
fn a_function_that_refuses_its_last_argument_leaves_the_call_to_the_library() {
    for item in added_functions() {
        let Some(last) = declaration(&item).1.len().checked_sub(1) else { continue };
        let own = format!("struct Unused {{ x: u8 }}\n{}", namesake(&item, "", Some((last, "Unused"))));
        assert_eq!(run_both_ways(&own, item.example().unwrap()), [Ok(()), Ok(())], "with {own}");
    }
}
