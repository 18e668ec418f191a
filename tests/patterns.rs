//! Random `match`es against brute force: which are refused, which value the message shows, and which arm each value takes.

#[path = "support/dice.rs"]
mod dice;

use dice::Dice;

const TYPES: &str = "enum E { A, B(bool, u8), C { x: Option<bool> } }\n";
/// Patterns name no other number, so these stand for all.
const NUMBERS: [u8; 6] = [0, 1, 2, 3, 4, 255];

#[derive(Clone, Copy)]
enum Ty {
    Bool,
    Byte,
    Option,
    Enum,
    Pair,
    Whole,
}

/// The forms of a type's values, each as the text between its parts, and the types of those.
fn forms(ty: Ty) -> Vec<(String, Vec<Ty>)> {
    let listed: &[(&str, &[Ty])] = match ty {
        Ty::Byte => return NUMBERS.map(|number| (number.to_string(), vec![])).into(),
        Ty::Bool => &[("false", &[]), ("true", &[])],
        Ty::Option => &[("None", &[]), ("Some(@)", &[Ty::Bool])],
        Ty::Enum => &[("E::A", &[]), ("E::B(@, @)", &[Ty::Bool, Ty::Byte]), ("E::C { x: @ }", &[Ty::Option])],
        Ty::Pair => &[("[@, @]", &[Ty::Bool, Ty::Bool])],
        Ty::Whole => &[("(@, @)", &[Ty::Enum, Ty::Pair])],
    };
    listed.iter().map(|(text, parts)| (text.to_string(), parts.to_vec())).collect()
}

fn filled(text: &str, parts: impl Iterator<Item = String>) -> String {
    parts.fold(text.into(), |text, part| text.replacen('@', &part, 1))
}

/// The number of its form, and its parts.
#[derive(Clone)]
struct Value(usize, Vec<Value>);

fn values(ty: Ty) -> Vec<(Value, String)> {
    let mut all = Vec::new();
    for (form, (text, parts)) in forms(ty).into_iter().enumerate() {
        let with_part = |so_far: Vec<(Value, String)>, part: &Ty| {
            let pairs =
                so_far.into_iter().flat_map(|one| values(*part).into_iter().map(move |next| (one.clone(), next)));
            pairs
                .map(|((Value(form, parts), text), (next, shown))| {
                    (Value(form, [parts, vec![next]].concat()), text.replacen('@', &shown, 1))
                })
                .collect()
        };
        all.extend(parts.iter().fold(vec![(Value(form, vec![]), text)], with_part));
    }
    all
}

type Fits = Box<dyn Fn(&Value) -> bool>;

fn pattern(dice: &Dice, ty: Ty, depth: usize) -> (String, Fits) {
    match dice.below(10) {
        0..4 if depth > 0 => ("_".into(), Box::new(|_| true)),
        4 | 5 if depth < 4 => {
            let [(a, fits_a), (b, fits_b)] = [(); 2].map(|()| pattern(dice, ty, depth + 1));
            (format!("{a} | {b}"), Box::new(move |value| fits_a(value) || fits_b(value)))
        }
        _ if matches!(ty, Ty::Byte) => {
            let (low, high) = (dice.below(4), dice.pick(&[3, 255]));
            let high = if dice.percent(40) { low } else { high };
            (format!("{low}..={high}"), Box::new(move |value| (low..=high).contains(&NUMBERS[value.0].into())))
        }
        _ => {
            let form = dice.below(forms(ty).len());
            let (text, types) = forms(ty).swap_remove(form);
            let (texts, parts): (Vec<String>, Vec<Fits>) = types.iter().map(|ty| pattern(dice, *ty, depth + 1)).unzip();
            let fits =
                move |value: &Value| value.0 == form && parts.iter().zip(&value.1).all(|(fits, part)| fits(part));
            (filled(&text, texts.into_iter()), Box::new(fits))
        }
    }
}

#[test]
fn random_matches_agree_with_brute_force() {
    let (all, mut accepted) = (values(Ty::Whole), 0);
    let listed = format!("[{}]", Vec::from_iter(all.iter().map(|(_, text)| &text[..])).join(", "));
    let engine = gk::Engine::builder().device("cpu").build().unwrap();
    engine.eval::<()>(&format!("{TYPES}let all = array({listed});")).unwrap();
    for seed in 0..400 {
        let dice = Dice::new(seed);
        let arms: Vec<(String, Fits)> = (0..1 + dice.below(6)).map(|_| pattern(&dice, Ty::Whole, 0)).collect();
        let text: String =
            arms.iter().enumerate().map(|(number, (pattern, _))| format!("{pattern} => {number},\n")).collect();
        let wanted: Vec<Option<usize>> =
            all.iter().map(|(value, _)| arms.iter().position(|(_, fits)| fits(value))).collect();
        let taken = |arms: &str| engine.eval::<Vec<i64>>(&format!("map(all, |value| match value {{ {arms} }})"));
        let found = taken(&text).unwrap_or_else(|error| {
            // The value that the message shows is one that no arm takes.
            let message = error.to_string();
            let shown =
                message.split_once("has no arm for `").and_then(|(_, rest)| rest.split('`').next()).expect(&message);
            let is_shown = taken(&format!("{shown} => 1, _ => 0")).unwrap();
            assert!(
                is_shown.contains(&1) && is_shown.iter().zip(&wanted).all(|(is, arm)| *is == 0 || arm.is_none()),
                "{text}{message}"
            );
            taken(&format!("{text}_ => -1")).unwrap()
        });
        accepted += usize::from(!found.contains(&-1));
        assert_eq!(Vec::from_iter(found.iter().map(|arm| usize::try_from(*arm).ok())), wanted, "{text}");
    }
    assert!((40..360).contains(&accepted), "{accepted} are accepted");
}
