//! Source text, through the parser's recovery and all that an editor asks of it.

use super::{Parser, Trial, source};
use gk::unstable::{Analysis, Need, Sound};
use gk::{CancelHandle, Error};
use lsp_types::Position;

pub const EDITOR: Parser = Parser { name: "editor", run, ..source::SOURCE };

const QUESTIONS: usize = 2;

fn ask_all(analysis: &Analysis, at: Position) -> Result<(), Error> {
    analysis.hover(at)?;
    analysis.completions(at)?;
    analysis.signature_help(at)?;
    let declarations = analysis.definitions(at)?;
    if let Some((name, _)) = analysis.name_at(at)?.filter(|_| !declarations.is_empty()) {
        assert!(!analysis.references(&name, &declarations)?.is_empty(), "`{name}` is no reference to itself");
    }
    Ok(())
}

fn run(trial: &Trial, text: &str) -> Result<(), String> {
    let (path, lines) = (trial.write("gk", text.as_bytes()), Vec::from_iter(text.split('\n')));
    let anywhere = || {
        let line = trial.dice.below(lines.len());
        let after_dot = lines[line].find(['.', ':']).filter(|_| trial.dice.percent(30)).map(|at| at + 1);
        Position::new(line as u32, after_dot.unwrap_or_else(|| trial.dice.below(lines[line].len() + 2)) as u32)
    };
    let at = anywhere();
    ask_all(&Analysis::new(&trial.engine, &path, text, Need::TypesAt(at)).unwrap(), at).unwrap();
    let mut analysis = Analysis::new(&trial.engine, &path, text, Need::Everything).unwrap();
    while !analysis.is_complete() {
        analysis.advance(&CancelHandle::new(), &mut Sound::default()).unwrap();
    }
    (0..QUESTIONS).for_each(|_| ask_all(&analysis, anywhere()).unwrap());
    for symbol in analysis.symbols().unwrap() {
        assert!(symbol.range.start <= symbol.selection_range.start && symbol.selection_range.end <= symbol.range.end);
    }
    analysis.problems().unwrap().into_iter().next().map_or(Ok(()), |problem| Err(problem.message))
}
