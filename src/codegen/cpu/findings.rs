//! What `explain` says of the code for a CPU.

use super::access::AccessPattern;
use super::cost::{obstacle, weight};
use super::divergence::Divergence;
use super::flow::Flow;
use crate::diagnostic::counted;
use crate::ir::{Legal, Stmt, Value, each_statement};

/// Each a topic, and what was found or chosen.
pub type Findings = Vec<(&'static str, String)>;

const FEWEST_LANES: usize = 4;

/// `may_choose` says that the number of lanes was not given.
pub fn findings(kernel: &Legal, flow: &Flow, divergence: &Divergence, may_choose: bool) -> Findings {
    let mut accesses = std::collections::BTreeMap::<&str, usize>::new();
    let [mut branches, mut blends, mut checks] = [0; 3];
    each_statement(&kernel.body, &mut |statement| {
        if let Some((access, _)) = AccessPattern::of_statement(kernel, divergence, statement) {
            let is_bundled = flow.bundles.of(statement).is_some() && access != AccessPattern::Uniform;
            *accesses.entry(if is_bundled { "shuffled" } else { access.name() }).or_default() += 1;
        }
        match statement {
            _ if statement.as_check().is_some() => checks += 1,
            Stmt::Set(..) => blends += usize::from(divergence.is_masked(statement)),
            _ => branches += usize::from(divergence.is_masked(statement)),
        }
    });
    let mut findings = vec![("lanes", divergence.lanes.to_string()), ("checks", checks.to_string())];
    if divergence.lanes == 1 && may_choose {
        findings.insert(1, ("one lane, since", why_one_lane(kernel, flow)));
    } else if divergence.lanes > 1 {
        let is_packed = |value: &Value| divergence.packing.value(*value).is_some();
        let accesses: Vec<String> = accesses.iter().map(|(name, count)| format!("{count} {name}")).collect();
        findings.push(("accesses", accesses.join(", ")));
        findings.extend([("masked branches", branches.to_string()), ("blended assignments", blends.to_string())]);
        let packed = kernel.graph.values().filter(is_packed).count();
        findings.extend((packed > 0).then(|| ("in narrow lanes", counted(packed, "value"))));
    }
    findings
}

fn why_one_lane(kernel: &Legal, flow: &Flow) -> String {
    if let Some(obstacle) = obstacle(kernel, flow, FEWEST_LANES) {
        return obstacle.into();
    } else if kernel.space.threads.is_some_and(|(_, threads)| threads < FEWEST_LANES) {
        return "a block has too few threads".into();
    }
    let (divergence, mut has) = (Divergence::new(kernel, flow, FEWEST_LANES), [false; 4]);
    each_statement(&kernel.body, &mut |statement| {
        let access = AccessPattern::of_statement(kernel, &divergence, statement).map(|(access, _)| access);
        let is_scalar =
            |value: Value| divergence.shape(value).stride().is_none() && !weight(&kernel.graph, &divergence, value).1;
        let cause = match statement {
            _ if statement.is_loop() && (divergence.is_masked(statement) || divergence.narrows(flow, statement)) => 0,
            Stmt::Atomic { .. } => 1,
            _ if matches!(access, Some(AccessPattern::Scattered | AccessPattern::Strided(_))) => 2,
            Stmt::Let(value) if is_scalar(*value) => 3,
            _ => return,
        };
        has[cause] = true;
    });
    let causes = ["loops of uneven length", "atomics", "scattered accesses", "operations that vectors lack"];
    match Vec::from_iter(causes.into_iter().zip(has).filter_map(|(cause, has)| has.then_some(cause))).join(", ") {
        none if none.is_empty() => "vectors would be no faster".into(),
        some => format!("vectors would be slower, with {some}"),
    }
}
