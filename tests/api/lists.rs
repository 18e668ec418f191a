//! Enums, options, lists and text, between Rust and gk.

use crate::{Outcome, builder, engine, fails};
use gk::ErrorKind;
use std::sync::{Arc, Mutex};

crate::cases!(enums, bad_tags, options_lists_and_text, lists_and_text_count_as_memory, no_files, output_and_exit);

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
enum Phase {
    Solid,
    Liquid,
}
gk::enumeration!(Phase { Solid, Liquid });

fn enums(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register::<Phase>()?;
    let module = engine.compile(
        "kernel melt(from: Phase, cells: &mut [Phase; n]) for i in 0..n { if cells[i] == from { cells[i] = Phase::Liquid; } }
         fn first(cells: &[Phase]) -> Phase { cells[0] }",
    )?;
    let mut cells = [Phase::Solid, Phase::Liquid, Phase::Solid];
    module.call::<()>("melt", (Phase::Solid, &mut cells[..2]))?;
    assert_eq!(cells, [Phase::Liquid, Phase::Liquid, Phase::Solid]);
    assert_eq!(module.call::<Phase>("first", (&cells[2..],))?, Phase::Solid);
    Ok(())
}

fn bad_tags(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register::<Phase>()?;
    engine.eval::<()>("let bad = reinterpret::<Phase>(array([0u8, 9]));")?;
    fails(engine.eval::<Phase>("bad[1]"), "the tag 9");
    fails(engine.eval::<Option<Phase>>("Some(bad[1])"), "the tag 9");
    fails(engine.eval::<Vec<Phase>>("bad"), "the tag 9");
    let module =
        engine.compile("fn spoil(cells: &mut [Phase]) { cells[0] = reinterpret::<Phase>(array([9u8]))[0]; }")?;
    let mut cells = [Phase::Solid];
    fails(module.call::<()>("spoil", (&mut cells[..],)), "the tag 9");
    assert!(cells[0] as u8 <= 1);
    Ok(())
}

fn options_lists_and_text(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register_function("shout", |words: Vec<String>, end: Option<String>| {
        words.iter().map(|word| word.to_uppercase()).chain(end).collect::<Vec<String>>()
    })?;
    let module = engine.compile(
        "fn numbers(words: Vec<str>) -> Vec<Option<f32>> {
             let mut all = Vec::new();
             for word in words { all.push(parse::<f32>(word)); }
             all
         }
         fn loud(line: str, end: Option<str>) -> str { join(shout(split_whitespace(line), end), \"-\") }",
    )?;
    let words = vec!["1.5".to_owned(), "x".to_owned()];
    assert_eq!(module.call::<Vec<Option<f32>>>("numbers", (words,))?, [Some(1.5), None]);
    assert_eq!(module.call::<String>("loud", ("a é".to_owned(), Some("!".to_owned())))?, "A-É-!");
    assert_eq!(module.call::<String>("loud", ("a", None::<String>))?, "A");
    engine.set("rows", vec![vec![1u8], vec![]])?;
    assert_eq!(engine.eval::<Vec<Vec<u8>>>("rows[1].push(2); rows")?, [[1], [2]]);
    Ok(())
}

fn lists_and_text_count_as_memory(device: &str) -> Outcome {
    let engine = builder(device).memory_limit(1 << 20).build()?;
    for growth in [
        "let mut list = Vec::new(); for i in 0..200_000 { list.push(i); }",
        "let mut text = \"\"; for _ in 0..200_000 { text += \"12345678\"; }",
        "let mut list = Vec::new(); for i in 0..100 { list.push(format(\"{i:20000}\")); }",
    ] {
        fails(engine.eval::<()>(growth), "out of memory");
    }
    // What is dropped no longer counts.
    engine.eval("for _ in 0..200 { let mut list = Vec::new(); for i in 0..1000 { list.push(i); } }")
}

fn no_files(device: &str) -> Outcome {
    let (engine, folder) = (builder(device).files(false).build()?, tempfile::tempdir().unwrap());
    engine.set("path", folder.path().join("a").to_str().unwrap())?;
    let writes = ["write_text(path, \"x\")", "append_text(path, \"x\")", "make_dir(path)"];
    for call in ["read_text(path)", "read_bytes(path)", "exists(path)"].into_iter().chain(writes) {
        fails(engine.eval::<()>(&format!("{call};")), "files");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    Ok(())
}

fn output_and_exit(device: &str) -> Outcome {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listener = |stream: &'static str| {
        let heard = heard.clone();
        move |text: &str| {
            heard.lock().unwrap().push(format!("{stream} {text}"));
            Ok(())
        }
    };
    let source = "write(1); write(2); print(3); eprint(4); write(5); exit(6); print(7);";
    let by_line = builder(device).on_print(listener("line")).on_eprint(listener("error")).build()?;
    let ended = by_line.eval::<()>(source).unwrap_err();
    assert_eq!((ended.kind(), ended.exit_status()), (ErrorKind::Exited, Some(6)));
    assert_eq!(by_line.eval::<i64>("8")?, 8);
    builder(device).on_write(listener("part")).on_print(listener("line")).build()?.eval::<()>("write(1); print(2);")?;
    assert_eq!(*heard.lock().unwrap(), ["line 123", "error 4", "line 5", "part 1", "line 2"]);
    Ok(())
}
