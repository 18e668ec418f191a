//! How many times a loop over a range runs.

/// The number of values in `start..end step step`, or in `start..=end step step`. `None` if the step is zero.
///
/// Each argument is the exact value of an integer of up to 64 bits, so the count is at most 2^64.
#[inline]
pub fn trip_count(start: i128, end: i128, inclusive: bool, step: i128) -> Option<u128> {
    let distance = if step > 0 { end - start } else { start - end } + i128::from(inclusive);
    let distance = distance.max(0) as u128;
    match step.unsigned_abs() {
        0 => None,
        // Most steps are 1, and a 128-bit division is slow.
        1 => Some(distance),
        stride => Some(distance.div_ceil(stride)),
    }
}

#[cfg(test)]
mod tests {
    use super::trip_count;

    #[test]
    fn small_ranges_agree_with_counting() {
        for (start, end) in (-6..=6).flat_map(|start| (-6..=6).map(move |end| (start, end))) {
            for (step, inclusive) in (-7..=7).flat_map(|step| [(step, false), (step, true)]) {
                let is_inside =
                    |value: &i128| (end - value).signum() == i128::signum(step) || inclusive && *value == end;
                let counted =
                    (step != 0).then(|| (0..).map(|n| start + n * step).take_while(is_inside).count() as u128);
                assert_eq!(trip_count(start, end, inclusive, step), counted, "{start} {end} {inclusive} {step}");
            }
        }
    }

    #[test]
    fn extreme_ranges_are_exact() {
        let (least, most) = (i64::MIN.into(), i64::MAX.into());
        assert_eq!(trip_count(least, most, true, 1), Some(1 << 64));
        assert_eq!(trip_count(most, least, true, least), Some(2));
        assert_eq!(trip_count(0, u64::MAX.into(), false, 1 << 63), Some(2));
        assert_eq!(trip_count(3, 0, false, u64::MAX.into()), Some(0));
    }
}
