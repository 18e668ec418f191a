//! Every operation on every scalar type, index its edges.

use super::{Call, Data, devices};
use crate::types::Scalar;

fn edges(ty: Scalar) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u64> = (0..8).map(|_| random.u64(..)).collect();
    if !ty.is_float() {
        let powers =
            [7, 8, 15, 16, 24, 31, 32, 53, 63].into_iter().flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        let all = [0, 1, 2, 3, 7, 10, 33, u64::MAX, u64::MAX - 1, u64::MAX - 6].into_iter().chain(powers).chain(noise);
        return all.map(|bits| ty.wrap(bits)).collect();
    }
    let powers = [-24, -14, 8, 16, 31, 32, 63, 64].map(|exponent| 2f64.powi(exponent));
    let sizes = [0.0, 0.5, 1.0, 1.5, 2.5, 0.1, 127.5, 65519.9, 65520.0, 3e9, 1e300, f64::NAN].into_iter().chain(powers);
    let numbers = sizes.flat_map(|size| [size, -size]).map(|number| ty.round_from(number));
    numbers.chain([1]).chain(noise).map(|bits| ty.wrap(bits)).collect()
}

/// Each expression is of `a` and `b`, which run through all pairs of `operands`, and has type `to`.
fn compare_on(operands: [Vec<u64>; 2], from: Scalar, to: Scalar, expressions: &[String]) {
    let count = operands[0].len() * operands[1].len();
    let pairs = || operands[0].iter().flat_map(|a| operands[1].iter().map(|b| (*a, *b)));
    let stores: String =
        expressions.iter().enumerate().map(|(index, text)| format!("out[{index} * n + i] = {text};\n")).collect();
    let source = format!(
        "kernel k(x: &[{from}; n], y: &[{from}; n], out: &mut [{to}]) for i in 0..n {{ let (a, b) = (x[i], y[i]); {stores} }}"
    );
    let [x, y] = [0, 1].map(|side| Data::new(from.size(), pairs().map(|(a, b)| [a, b][side])));
    let call = Call::new(&source, vec![x, y, Data::zeros(to.size(), count * expressions.len())], &[count as u64]);
    let wanted = call.on_debug().unwrap().remove(2);
    for device in devices() {
        let found = call.on(&device).unwrap().remove(2);
        for index in (0..wanted.len).filter(|index| wanted.get(*index) != found.get(*index)) {
            let [wanted, found] = [&wanted, &found].map(|data| data.get(index));
            assert!(
                to.is_float() && to.to_f64(wanted).is_nan() && to.to_f64(found).is_nan(),
                "{from}: `{}` of {:x?} is {found:x}, not {wanted:x}, in {:?} lanes",
                expressions[index / count],
                pairs().nth(index % count),
                device.target.lanes
            );
        }
    }
}

fn compare(from: Scalar, to: Scalar, expressions: &str) {
    compare_on([edges(from), edges(from)], from, to, &expressions.split(';').map(String::from).collect::<Vec<_>>());
}

fn types(wanted: fn(Scalar) -> bool) -> impl Iterator<Item = Scalar> {
    Scalar::ALL.into_iter().filter(move |ty| wanted(*ty))
}

#[test]
fn integer_operations() {
    let expressions = "a + b; a - b; a * b; a & b; a | b; a ^ b; !a; a << b; a >> b; a << 3; a >> 5; a << n; a >> n
        min(a, b); max(a, b); abs(a); mul_hi(a, b); count_ones(a); leading_zeros(a); trailing_zeros(a)
        if b == 0 { 0 } else { a / b }; if b == 0 { 0 } else { a % b }; if a < b { a } else { 7 }; a * 8";
    types(Scalar::is_int).for_each(|ty| expressions.lines().for_each(|line| compare(ty, ty, line)));
}

#[test]
fn division_by_constants() {
    for ty in types(Scalar::is_int) {
        let divisors = edges(ty).into_iter().map(|bits| ty.to_int(bits)).filter(|divisor| *divisor != 0);
        let expressions: Vec<String> = divisors.flat_map(|b| [format!("a / ({b})"), format!("a % ({b})")]).collect();
        compare_on([edges(ty), vec![0]], ty, ty, &expressions);
    }
}

#[test]
fn float_operations() {
    let expressions = "a + b; a - b; a * b; a / b; a % b; -a; abs(a); sqrt(a); floor(a); ceil(a); trunc(a); round(a)
        min(a, b); max(a, b); min(a, 0.0); max(a, 0.0); min(-0.0, a); max(a, -0.0); min(a, 1.0); fma(a, b, a)
        if a < b { a } else { b }; if a < b { b } else { a }; if a > b { a } else { b }; if a > b { b } else { a }";
    types(Scalar::is_float).for_each(|ty| expressions.lines().for_each(|line| compare(ty, ty, line)));
}

#[test]
fn comparisons_and_logic() {
    for ty in types(|ty| ty != Scalar::Bool) {
        compare(ty, Scalar::Bool, "a == b; a != b; a < b; a <= b; a > b; a >= b; (a < b) != (i % 3 == 0)");
    }
    compare(Scalar::Bool, Scalar::Bool, "a & b; a | b; a ^ b; !a; a == b; a != b; if i % 3 == 0 { a } else { b }");
}

#[test]
fn casts() {
    for from in types(|_| true) {
        for to in types(|ty| ty != Scalar::Bool) {
            let mut expressions = vec![format!("a as {to}")];
            if from.size() == to.size() && from != Scalar::Bool && from.is_float() != to.is_float() {
                expressions.push(format!("bitcast::<{to}>(a)"));
            }
            compare_on([edges(from), vec![0]], from, to, &expressions);
        }
    }
}

#[test]
fn every_half_float_widens_and_every_tie_rounds() {
    for half in [Scalar::F16, Scalar::BF16] {
        compare_on([(0..1 << 16).collect(), vec![0]], half, Scalar::F32, &["a as f32".into()]);
        let shift = if half == Scalar::F16 { 12 } else { 15 };
        let ties = (0..1u64 << (32 - shift))
            .step_by(7)
            .flat_map(|high| [0, 1, u64::MAX].map(|near| (high << shift).wrapping_add(near)));
        compare_on([ties.collect(), vec![0]], Scalar::F32, half, &[format!("a as {half}")]);
    }
}

#[test]
fn accesses_at_any_stride_and_under_masks() {
    for ty in types(|_| true) {
        let loads = "x[n - 1 - i]; x[i / 2]; x[min(i + 3, n - 1)]; x[(i + 5) % n]; x[i * 7 % n]; x[0]; \
            if i % 3 == 0 { x[n - 1 - i] } else { b }; if i > 4 { x[i - 5] } else { b }";
        compare(ty, ty, loads);
        let strided =
            [2, 3, 4, 5, 17].map(|stride| format!("if {stride} * i + 1 < n {{ x[{stride} * i + 1] }} else {{ b }}"));
        compare_on([edges(ty), edges(ty)], ty, ty, &strided);
    }
}

#[test]
fn atomic_operations() {
    for ty in types(|ty| !ty.is_half()) {
        let (names, operand) = match ty {
            Scalar::Bool => (&["and", "or", "xor"][..], "i % 5 == 0".to_owned()),
            _ if ty.is_float() => (&["add", "sub", "min", "max"][..], format!("(i % 7 - 3) as {ty}")),
            _ => (&["add", "sub", "min", "max", "and", "or", "xor"][..], format!("(i * 77 - 300) as {ty}")),
        };
        let mut body = format!("let v = {operand}; old[i] = atomic_swap(&mut own[i], v);");
        if !ty.is_float() {
            body += "old[n + i] = atomic_cas(&mut own[i], atomic_load(own[i]), !v); atomic_cas(&mut own[i], v, v);";
        }
        for (index, name) in names.iter().enumerate() {
            body += &format!(
                "atomic_{name}(&mut all[{index}], v); if i % 3 == 1 {{ atomic_{name}(&mut all[8 + {index}], v); }}
                atomic_{name}(&mut all[16 + 8 * (i % 5) + {index}], v); old[({index} + 2) * n + i] = atomic_{name}(&mut own[i], v);"
            );
        }
        let source =
            format!("kernel k(own: &mut [{ty}; n], all: &mut [{ty}], old: &mut [{ty}]) for i in 0..n {{ {body} }}");
        let call = Call::new(&source, [101, 64, 101 * 9].map(|len| Data::zeros(ty.size(), len)).into(), &[101]);
        let words = |views: Vec<Data>| views.into_iter().map(|view| view.words).collect::<Vec<_>>();
        let wanted = words(call.on_debug().unwrap());
        for device in devices() {
            assert!(words(call.on(&device).unwrap()) == wanted, "{ty} in {:?} lanes", device.target.lanes);
        }
    }
}
