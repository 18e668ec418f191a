//! `gk lsp`, as an editor sees it.

mod client;
#[path = "../support/mod.rs"]
mod support;

use client::{Client, start};
use serde_json::{Value, json};

const SHAPES: &str = "/// A round thing.
struct Disc {
    /// From the middle.
    radius: f32,
}
impl Disc {
    fn unit() -> Disc { Disc(1.0) }
    /// How much it covers.
    fn area(self) -> f32 { PI * self.radius * self.radius }
}
enum Fill { Empty, Solid { level: u8 } }
fn scaled(disc: Disc, by: f32 = 2.0) -> Disc { Disc(disc.radius * by) }
fn _hidden() {}
";

fn project() -> Client {
    Client::start(&[
        ("shapes.gk", SHAPES),
        ("other.gk", "use \"shapes.gk\";\nscaled(Disc(1.0));"),
        ("apart.gk", "fn scaled() {}"),
    ])
}

/// Asks about the second line of a file that imports the shapes.
fn ask(client: &mut Client, what: &str, line: &str) -> Value {
    client.set("main.gk", &format!("use \"shapes.gk\"; use \"shapes.gk\" as s; let d = Disc(1.0);\n{line}")).ask(what)
}

fn strings<'v>(list: &'v Value, field: &str) -> Vec<&'v str> {
    list.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap()).collect()
}

/// Each as `FILE LINE:COLUMN`.
fn places(locations: &Value) -> Vec<String> {
    let place = |it: &Value| format!("{} {}", it["uri"].as_str().unwrap().rsplit('/').next().unwrap(), start(it));
    locations.as_array().unwrap().iter().map(place).collect()
}

#[test]
fn problems_follow_the_text_and_count_utf_16() {
    let mut client = project();
    let problems = client.set("main.gk", "let t = (\"🦀\", sqrtt(2.0));").problems("main.gk");
    assert_eq!(problems, ["0:15 1 cannot find the function `sqrtt`\nhelp: did you mean `sqrt`?"]);
    let problems = client.set("main.gk", "\u{feff}let a = ;\r\nlet b = 1 +;\r\nmissing();").problems("main.gk");
    assert_eq!(problems, ["0:9 1 expected an expression, found `;`", "1:11 1 expected an expression, found `;`"]);
    let problems = client.set("main.gk", "fn f() { let idle = 1; }").problems("main.gk");
    assert!(matches!(&problems[..], [only] if only.starts_with("0:13 2 the variable `idle`")), "{problems:?}");
    let problems = client.set("main.gk", "kernel k() for i in 0..1 { zeros::<u8>(1); }").problems("main.gk");
    assert!(matches!(&problems[..], [only] if only.starts_with("0:27 1 ")), "{problems:?}");
    assert_eq!(client.set("main.gk", "write_text(\"ran.txt\", \"\");").problems("main.gk"), [""; 0]);
    assert!(!client.folder.path().join("ran.txt").exists());
}

#[test]
fn a_sound_kernel_is_looked_at_again_when_anything_that_it_uses_changes() {
    // Only lowering finds that a kernel makes an array.
    let (sound, unsound) = ("1", "len(zeros::<u8>(1))");
    let kernel = |value: &str| format!("kernel k(a: &mut [i64; n]) for i in 0..n {{ a[i] = {value}; }}");
    for (used, user) in [
        ("", kernel("@")),
        ("fn g() -> i64 { @ } fn f() -> i64 { g() }", kernel("f()")),
        ("struct P { x: i64 } fn g() -> i64 { @ } fn add(a: P, b: P) -> i64 { g() }", kernel("P(1) + P(2)")),
        ("struct P { x: i64 } impl P { fn get(self) -> i64 { @ } }", kernel("P(1).get()")),
        ("fn f() -> i64 { @ }", "print(tabulate(2, |i| f()));".into()),
        ("fn f() -> i64 { @ }", "fn host() { print(tabulate(2, |i| f())); }".into()),
        (
            "fn f() -> i64 { @ }",
            "kernel k<T>(a: &mut [T]) for i in 0..1 { a[f()] = 0; } k(&mut zeros::<u8>(2));".into(),
        ),
    ] {
        let mut client = project();
        for (value, errors) in [(sound, 0), (unsound, 1), (unsound, 1), (sound, 0)] {
            let text = format!("{used}\n{user}").replace('@', value);
            assert_eq!(client.set("main.gk", &text).errors("main.gk"), errors, "{text}");
        }
    }
    let mut client = project();
    client.set("shapes.gk", &format!("fn f() -> i64 {{ {sound} }}"));
    assert_eq!(client.set("main.gk", &format!("use \"shapes.gk\"; {}", kernel("f()"))).errors("main.gk"), 0);
    client.set("shapes.gk", &format!("fn f() -> i64 {{ {unsound} }}"));
    assert_eq!(client.set("main.gk", &format!("use \"shapes.gk\"; {}", kernel("f()"))).errors("main.gk"), 1);
}

#[test]
fn an_import_is_read_as_the_editor_has_it() {
    let mut client = project();
    assert_eq!(client.set("main.gk", "\nuse \"shapes.gk\";\nfresh();").problems("main.gk").len(), 1);
    assert_eq!(client.set("shapes.gk", "fn fresh() {}").problems("main.gk"), [""; 0]);
    let problems = client.set("shapes.gk", "\nfn fresh() { 1 + }").problems("main.gk");
    assert_eq!(problems, ["1:4 1 shapes.gk:2: expected an expression, found `}`"]);
    client.notify("textDocument/didClose", client.cursor.clone());
    assert_eq!(client.problems("shapes.gk"), [""; 0]);
    assert!(client.problems("main.gk")[0].contains("`fresh`"));
}

#[test]
fn a_kernel_shows_the_checks_that_remain() {
    let mut client = project();
    client.set(
        "main.gk",
        "kernel §pick(at: &[i64; n], a: &[f32], out: &mut [f32; n]) for i in 0..n {\nout[i] = a[at[i]]; }",
    );
    assert_eq!(client.problems("main.gk"), [""; 0]);
    assert_eq!(
        client.problems("main.gk"),
        ["1:9 4 this index is checked in the kernel: it depends on a value loaded from `at`"]
    );
    let hover = client.ask("hover")["contents"]["value"].to_string();
    assert!(
        ["kernel pick(", "checks: 1 of 3 left", "on a CPU", "on a GPU"].iter().all(|it| hover.contains(it)),
        "{hover}"
    );
}

#[test]
fn a_kernel_is_explained_wherever_its_name_stands() {
    let mut client = project();
    for (line, shown) in [
        ("missing(); kernel §k(a: &mut [u8; n]) for i in 0..n { a[i] = 1; }", "checks: 0 of 1"),
        ("kernel k<T>(a: &mut [T; n]) for i in 0..n { a[i] = 1; } §k(&mut zeros::<u8>(1));", "checks: 0 of 1"),
        ("kernel §k<T>(a: &mut [T; n]) for i in 0..n { a[i] = 1; }", "`gk explain` takes them"),
    ] {
        let hover = ask(&mut client, "hover", line)["contents"]["value"].to_string();
        assert!(hover.contains(shown), "{hover}");
    }
}

#[test]
fn hover_gives_types_and_docs() {
    let mut client = project();
    for (line, shown) in [
        ("print(§d);", "```gk\nd: Disc\n```"),
        ("print(\"{§d}\");", "```gk\nd: Disc\n```"),
        ("d.rad§ius;", "```gk\nradius: f32\n```\nFrom the middle."),
        ("d.area§();", "```gk\nimpl Disc: fn area(self) -> f32\n```\nHow much it covers."),
        ("scaled(d, §by = 1.0);", "```gk\nby: f32\n```"),
        ("Fill::§Solid { level: 1 };", "```gk\nFill::Solid { level: u8 }\n```"),
        ("map(zeros::<u8>(1), |x| §x);", "```gk\nx: u8\n```"),
        ("/// How many.\nparam count = 3; §count;", "```gk\nparam count: i64 = 3\n```\nHow many."),
        ("fn unused<T>(a: &[T; n]) { §a; }", "```gk\na: &[T; n]\n```"),
        ("fn twice<T>(a: T) { let §b = a; } twice(1); twice(1f32);", "```gk\nb: i64\nb: f32\n```"),
        ("fn f() {\n    let a = (1, ;\n    let b = 2u8;\n    §b\n", "```gk\nb: u8\n```"),
    ] {
        assert_eq!(ask(&mut client, "hover", line)["contents"]["value"], shown, "{line}");
    }
    let hover = ask(&mut client, "hover", "§sum(zeros::<f32>(1));")["contents"]["value"].to_string();
    assert!(hover.contains("fn sum<") && !hover.contains("---"), "only the overload that is called: {hover}");
    assert_eq!(ask(&mut client, "hover", "1 §+ 2;"), Value::Null);
}

#[test]
fn definitions_lead_into_imports_and_the_library() {
    let mut client = project();
    for (line, place) in [
        ("let d = 1; { let d = 2; } §d;", "main.gk 1:4"),
        ("fn f<T>(a: &[T; n], b: &[T; §n]) {}", "main.gk 1:16"),
        ("s::§scaled(d);", "shapes.gk 11:3"),
        ("§s::scaled(d);", "shapes.gk 0:0"),
        ("d.§scaled().area();", "shapes.gk 11:3"),
        ("Disc::§unit();", "shapes.gk 6:7"),
        ("array([d]).§radius;", "shapes.gk 3:4"),
        ("match Fill::Empty { Fill::Solid { §level: l } => {} _ => {} }", "shapes.gk 10:27"),
    ] {
        assert_eq!(places(&ask(&mut client, "definition", line)), [place], "{line}");
    }
    let found = &ask(&mut client, "definition", "§erf(1.0);")[0];
    let name = found["uri"].as_str().unwrap().strip_prefix(&client.uri("")).unwrap().to_owned();
    let text = std::fs::read_to_string(client.folder.path().join(&name)).unwrap();
    let line = text.lines().nth(found["range"]["start"]["line"].as_u64().unwrap() as usize).unwrap();
    assert!(line.starts_with("fn erf<"), "{line}");
    // The library's own code is no script, and has no errors.
    client.set(&name, &text.replacen("{ _erf(x)", "{ §_erf(x)", 1));
    assert_eq!(client.problems(&name), [""; 0]);
    assert!(places(&client.ask("definition"))[0].starts_with("erf.gk"));
}

#[test]
fn references_are_found_in_files_that_are_not_open() {
    let mut client = project();
    let found = places(&ask(&mut client, "references", "§scaled(d); d.scaled();"));
    assert_eq!(found, ["shapes.gk 11:3", "main.gk 1:0", "main.gk 1:13", "other.gk 1:0"]);
    let found = places(&ask(&mut client, "references", "print(\"{d}\", §d); |d| d;"));
    assert_eq!(found, ["main.gk 0:43", "main.gk 1:8", "main.gk 1:13"]);
}

#[test]
fn references_tell_namesakes_apart_in_every_item() {
    let mut client = project();
    for (text, expected) in [
        ("fn §f(x: f32) {} fn f(x: bool) {}\nfn g() { f(true); f(1.0); }", ["main.gk 0:3", "main.gk 1:18"]),
        ("fn §f() {}\nfn g(f: i64) -> i64 { f(); f }", ["main.gk 0:3", "main.gk 1:22"]),
        (
            "struct A { §x: i64 } struct B { x: i64 }\nfn g(a: A, b: B) -> i64 { b.x + a.x }",
            ["main.gk 0:11", "main.gk 1:34"],
        ),
    ] {
        assert_eq!(places(&client.set("main.gk", text).ask("references")), expected, "{text}");
    }
}

#[test]
fn completion_knows_what_comes_before_the_cursor() {
    let mut client = project();
    for (line, first, lacking) in [
        ("d.§", &["radius", "area", "scaled"][..], "sqrt"),
        ("fn f(e: &Disc) {\n    print(scaled(e).ra§\n    let x = 1;\n}", &["radius", "area"], "unit"),
        ("if [1, 2].§ {}", &["x", "y"], "z"),
        (
            "fn f(a: i64) {\n    { let gone = 1; }\n    let b = 2;\n    §\n    let later = 3;\n}",
            &["b", "a", "Disc"],
            "d",
        ),
        ("for i in 0..2 { print(§) }", &["i", "d"], "_hidden"),
        ("Fill::§", &["Empty", "Solid"], "area"),
        ("s::Fill::§", &["Empty", "Solid"], "area"),
        ("let list = Vec::<Vec<f32>>::§;", &["new"], "area"),
        ("Disc::u§;", &["unit", "area"], "radius"),
        ("// d.§", &[], "radius"),
    ] {
        let offers = ask(&mut client, "completion", line);
        let labels = strings(&offers, "label");
        assert!(labels.starts_with(first) && !labels.contains(&lacking), "{line}: {labels:?}");
    }
    assert!(strings(&ask(&mut client, "completion", "s::§"), "label").contains(&"scaled"));
    let offers = ask(&mut client, "completion", "zer§");
    assert!(["zeros", "kernel", "print", "f32"].iter().all(|name| strings(&offers, "label").contains(name)));
}

#[test]
fn signature_help_marks_the_parameter() {
    let mut client = project();
    let scaled = "scaled(disc: Disc, by: f32 = 2.0) -> Disc";
    for (line, label, parameter) in [
        ("scaled(§", scaled, 0),
        ("scaled(Disc(1.0), §);", scaled, 1),
        ("fn f(d: Disc) {\n    scaled(d, §\n}", scaled, 1),
        ("d.scaled(§);", scaled, 1),
        ("scaled(by = 1§.0, disc = d);", scaled, 1),
        ("scaled(Disc(§), 1.0);", "Disc(radius: f32)", 0),
        ("print(\"{} {}\", 1, §2);", "print(format, …)", 1),
    ] {
        let help = ask(&mut client, "signatureHelp", line);
        assert_eq!(
            (strings(&help["signatures"], "label"), &help["activeParameter"]),
            (vec![label], &json!(parameter)),
            "{line}"
        );
    }
    assert_eq!(ask(&mut client, "signatureHelp", "scaled(d)§;"), Value::Null);
}

#[test]
fn each_request_checks_the_item_that_it_is_about() {
    let mut client = project();
    client.set("main.gk", "fn f() { let a = 1u8; }\nfn g() { let a = 1f32; }\nlet top_a = a_const; const a_const = 2;");
    for (line, character, shown) in [(0, 13, "a: u8"), (1, 13, "a: f32"), (2, 4, "top_a: i64"), (0, 13, "a: u8")] {
        client.cursor["position"] = json!({"line": line, "character": character});
        assert_eq!(client.ask("hover")["contents"]["value"], format!("```gk\n{shown}\n```"));
    }
}

#[test]
fn a_check_that_messages_interrupt_leaves_no_false_error() {
    let mut client = project();
    let text: String =
        (0..300).map(|n| format!("fn f{n}() {{ let mut v = Vec::new(); v.push(Some({n}).unwrap()); }}\n")).collect();
    for pause in 0..12 {
        client.set("main.gk", &format!("{text}missing();"));
        std::thread::sleep(std::time::Duration::from_millis(3 * pause));
    }
    client.set("main.gk", &text).ask("documentSymbol");
    assert_eq!(client.problems("main.gk"), [""; 0]);
}

#[test]
fn symbols_and_formatting() {
    let mut client = project();
    let symbols = client.set("main.gk", &format!("let a = (;\n{SHAPES}")).ask("documentSymbol");
    assert_eq!(strings(&symbols, "name"), ["a", "Disc", "impl Disc", "Fill", "scaled", "_hidden"]);
    assert_eq!(strings(&symbols[2]["children"], "name"), ["unit", "area"]);
    assert_eq!(client.ask("formatting"), Value::Null);
    let range = json!({"start": {"line": 1, "character": 0}, "end": {"line": 2, "character": 0}});
    assert_eq!(
        client.set("main.gk", "a;\nb ( ) ;\nc;\n").ask("formatting"),
        json!([{"range": range, "newText": "b();\n"}])
    );
    assert_eq!(client.set("main.gk", "a;\n").ask("formatting"), json!([]));
}

#[test]
fn bad_messages_are_survived() {
    let mut client = project();
    let far = |uri: &str| json!({"textDocument": {"uri": uri}, "position": {"line": u32::MAX, "character": u32::MAX}});
    assert_eq!(client.request("textDocument/nothing", json!({})), Err(-32601));
    assert_eq!(client.request("textDocument/hover", json!({"position": "here"})), Err(-32602));
    assert_eq!(client.request("textDocument/hover", far("untitled:never-opened")), Ok(Value::Null));
    client.notify("textDocument/didOpen", json!([1]));
    client.send_bytes(b"Content-Length: 5\r\n\r\n{]\xff!}no header\n");
    let uri = client.set("main.gk", "let last = 1; last").uri("main.gk");
    assert_eq!(client.request("textDocument/hover", far(&uri)).unwrap()["contents"]["value"], "```gk\nlast: i64\n```");
    assert_eq!(client.request("shutdown", Value::Null), Ok(Value::Null));
    assert_eq!(client.request("textDocument/hover", far(&uri)), Err(-32600));
    assert_eq!([client.exit(), project().exit()], [0, 1]);
}

#[test]
fn the_grammar_for_colours_has_every_keyword() {
    let grammar = std::fs::read_to_string(support::in_repository("editors/vscode/gk.tmLanguage.json")).unwrap();
    let words: Vec<&str> = grammar.split(|c: char| !c.is_alphanumeric()).collect();
    let offers = project().set("main.gk", "§").ask("completion");
    let keywords: Vec<&Value> = offers.as_array().unwrap().iter().filter(|it| it["kind"] == 14).collect();
    assert!(keywords.len() >= 30 && keywords.iter().all(|it| words.contains(&it["label"].as_str().unwrap())));
}
