//! Whether a machine's timings are steady enough to compare algorithms by.

use crate::words::counted;

/// A few percent are usual on an idle machine. Beyond this, noise is as large as the gap between good algorithms.
const TOLERANCE: f64 = 0.15;
/// An idle machine has a hiccup now and then, so up to one size in this many may be noisy.
const SIZES_FOR_EACH_HICCUP: usize = 4;

/// How far repeated timings of the same call lie apart, as a share of the shortest.
#[derive(Clone, Copy, Debug)]
pub struct Spread(f64);

impl Spread {
    /// There is at least one timing.
    pub fn of(timings: &[f64]) -> Self {
        let shortest = timings.iter().copied().fold(f64::MAX, f64::min);
        let longest = timings.iter().copied().fold(0.0, f64::max);
        Self(longest / shortest - 1.0)
    }

    /// Whether it is too large to trust a comparison at this size.
    pub fn is_noisy(self) -> bool {
        self.0 > TOLERANCE
    }

    /// In percent.
    pub fn percent(self) -> f64 {
        100.0 * self.0
    }
}

/// What to tell the user, if the machine is too noisy. There is a spread for each size.
pub fn warning(spreads: &[Spread]) -> Option<String> {
    let noisy = spreads.iter().filter(|spread| spread.is_noisy()).count();
    let sizes = counted(spreads.len(), "size");
    let worst = spreads.iter().map(|spread| spread.percent()).fold(0.0, f64::max);
    (noisy * SIZES_FOR_EACH_HICCUP > spreads.len()).then(|| {
        format!(
            "this machine is too noisy to judge: at {noisy} of {sizes}, repeated timings of the same call differ by more \
             than {:.0}%, and by up to {worst:.0}%. Rules may be wrong or missing. Stop other work, bind each rank to a \
             core of its own, and tune again",
            Spread(TOLERANCE).percent()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hiccup_is_no_reason_to_warn_but_frequent_noise_is() {
        let steady = Spread::of(&[10.0, 11.0, 10.5]);
        let noisy = Spread::of(&[12.0, 15.0, 10.0]);
        assert_eq!(warning(&[steady; 4]), None);
        assert_eq!(warning(&[steady, noisy, steady, steady]), None);
        let text = warning(&[steady, noisy, noisy, steady]).unwrap();
        assert!(text.contains("at 2 of 4 sizes") && text.contains("up to 50%"), "{text}");
    }
}
