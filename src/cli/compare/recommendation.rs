//! Picks a setting, or says that the figures cannot tell them apart.
//!
//! Candidates are removed in three steps: by failed requests, by rate, and by p99. One is removed
//! only if it trails the best by more than the noise between rounds. Of those that are left, the
//! conf's own is preferred, so that a change is recommended only for a clear gain.

use serde::Serialize;

use super::candidate::{Candidate, Sample};
use crate::executor::three_quarters;

/// A share of failed requests that is not held against a setting.
const TOLERATED_FAILURES: f64 = 0.001;
const NOISY_PERCENT: f64 = 20.0;
const RATE: Metric = Metric { score: |run| run.rate.max(0.01).ln(), min_margin: 0.03 };
const P99: Metric =
    Metric { score: |run| -run.p99_ms.unwrap_or(1e6).max(0.001).ln(), min_margin: 0.10 };

#[derive(Debug, Serialize)]
pub(super) struct Recommendation {
    pub finding: Finding,
    /// The label of the setting to use.
    pub recommended: Option<String>,
    /// How far apart two rates must be for the difference to count.
    pub noise_percent: Option<f64>,
    pub headline: String,
    pub reasons: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Finding {
    Change,
    Keep,
    WithinNoise,
    Inconclusive,
}

/// A value as a logarithm in which more is better, so that a difference is a ratio.
struct Metric {
    score: fn(&Sample) -> f64,
    /// A smaller difference does not matter, however steady it is.
    min_margin: f64,
}

impl Metric {
    /// For each round, the mean over the connection counts.
    fn rounds(&self, candidate: &Candidate) -> Vec<f64> {
        let of_round =
            |round| mean(candidate.levels.iter().map(|at| (self.score)(&at.rounds[round])));
        (0..candidate.levels[0].rounds.len()).map(of_round).collect()
    }

    fn overall(&self, candidate: &Candidate) -> f64 {
        mean(self.rounds(candidate).into_iter())
    }

    /// The least difference that counts, from the scatter of the rounds, pooled over `remaining`.
    fn margin(&self, remaining: &[&Candidate]) -> f64 {
        let rounds = self.rounds(remaining[0]).len() as f64;
        let degrees_of_freedom = remaining.len() as f64 * (rounds - 1.0);
        let squares = remaining.iter().flat_map(|candidate| {
            let overall = self.overall(candidate);
            self.rounds(candidate).into_iter().map(move |score| (score - overall).powi(2))
        });
        let standard_error = (squares.sum::<f64>() / degrees_of_freedom * 2.0 / rounds).sqrt();
        // Wider than for a single pair, as the best of several is partly luck; wider still when
        // the scatter is known from few rounds.
        (standard_error * (3.0 + 4.0 / degrees_of_freedom)).max(self.min_margin.ln_1p())
    }

    /// Keeps those within the margin of the best, and returns the others.
    fn remove_worse<'a>(&self, remaining: &mut Vec<&'a Candidate>) -> Vec<&'a Candidate> {
        let best =
            remaining.iter().map(|candidate| self.overall(candidate)).fold(f64::MIN, f64::max);
        let least = best - self.margin(remaining);
        remaining.extract_if(.., |candidate| self.overall(candidate) < least).collect()
    }

    /// Each of `others`, with how many times better `chosen` is.
    fn leads(&self, chosen: &Candidate, others: &[&Candidate]) -> String {
        list(others, |other| {
            let lead = (self.overall(chosen) - self.overall(other)).exp();
            format!("{} ({lead:.2}x)", other.label)
        })
    }
}

impl Recommendation {
    pub fn of(results: &[Candidate], uses_executor: bool) -> Self {
        let least_failed = results.iter().map(failed_share).fold(1.0, f64::min);
        if least_failed >= 1.0 {
            return Self::inconclusive("no request succeeded. Try more --seconds or fewer -c");
        }
        if results.len() < 2 {
            return Self::inconclusive("only the conf's own setting was measured");
        }
        if results[0].levels[0].rounds.len() < 2 {
            return Self::inconclusive("one round says nothing about noise. Use --rounds 3");
        }
        // Where all of them fail requests, the shares themselves are noisy.
        let tolerated = least_failed * 1.5 + TOLERATED_FAILURES;
        let (mut remaining, failing): (Vec<_>, Vec<_>) = results.iter().partition(|candidate| {
            failed_share(candidate) <= tolerated && failed_share(candidate) < 1.0
        });
        let noise = RATE.margin(&remaining).exp_m1() * 100.0;
        let slower = RATE.remove_worse(&mut remaining);
        let worse_p99 = P99.remove_worse(&mut remaining);
        remaining.sort_by(|a, b| {
            b.current.cmp(&a.current).then(RATE.overall(b).total_cmp(&RATE.overall(a)))
        });
        let (chosen, equals) = (remaining[0], &remaining[1..]);

        let label = &chosen.label;
        let (finding, headline) = if remaining.len() == results.len() {
            (Finding::WithinNoise, format!("The differences are within noise: keep {label}."))
        } else if chosen.current {
            (Finding::Keep, format!("Recommended: keep {label}. Nothing tried is clearly better."))
        } else {
            let set = chosen.set.join(" --set ");
            (Finding::Change, format!("Recommended: {label} (--set {set})."))
        };
        let failures =
            |other: &Candidate| format!("{} ({:.1}%)", other.label, failed_share(other) * 100.0);
        let reasons = [
            ("It has a higher rate than", RATE.leads(chosen, &slower)),
            ("At a like rate, it has a better p99 than", P99.leads(chosen, &worse_p99)),
            ("Ruled out for failing requests:", list(&failing, failures)),
            ("Within noise of it:", list(equals, |other| other.label.clone())),
        ];
        let mut reasons: Vec<String> = reasons
            .iter()
            .filter(|(_, who)| !who.is_empty())
            .map(|(how, who)| format!("{how} {who}."))
            .collect();
        reasons.extend(warnings(chosen, uses_executor));
        reasons.push(format!("Rates less than {noise:.0}% apart count as noise in this run."));
        if noise > NOISY_PERCENT {
            reasons.push(
                "That is a lot: use a quieter machine, or more --rounds or --seconds.".into(),
            );
        }
        let recommended = Some(label.clone());
        Self { finding, recommended, noise_percent: Some(noise), headline, reasons }
    }

    fn inconclusive(why: &str) -> Self {
        Self {
            finding: Finding::Inconclusive,
            recommended: None,
            noise_percent: None,
            headline: format!("No recommendation: {why}."),
            reasons: Vec::new(),
        }
    }
}

/// What is still wrong with the best setting.
fn warnings(chosen: &Candidate, uses_executor: bool) -> impl Iterator<Item = String> {
    let share = failed_share(chosen);
    let limits = if uses_executor { "max_threads or queue" } else { "max_in_flight" };
    let failing = (share > TOLERATED_FAILURES).then(|| {
        format!(
            "Even it failed {:.1}% of requests. If they were rejected, raise {limits}.",
            share * 100.0
        )
    });
    let saturated = chosen.levels.last().filter(|level| {
        let Sample { peak_threads, max_threads, cpu_percent, .. } = level.summary;
        // A request that waits holds none of a runtime's threads.
        uses_executor
            // An app that shares its executor gets only most of the threads.
            && peak_threads >= three_quarters(max_threads)
            && level.connections as usize > max_threads
            && cpu_percent < 50.0
    });
    let saturated = saturated.map(|level| {
        let (threads, connections) = (level.summary.peak_threads, level.connections);
        format!(
            "It ran {threads} threads, all that it may, on little CPU, so more may help: \
             --try max_threads={}",
            connections.min(10_000)
        )
    });
    failing.into_iter().chain(saturated)
}

/// The share of its requests that failed, at its worst connection count.
fn failed_share(candidate: &Candidate) -> f64 {
    let shares = candidate.levels.iter().map(|level| match &level.summary {
        Sample { successes: 0, .. } => 1.0,
        Sample { successes, failures, .. } => *failures as f64 / (successes + failures) as f64,
    });
    shares.fold(0.0, f64::max)
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn list(candidates: &[&Candidate], describe: impl Fn(&Candidate) -> String) -> String {
    candidates.iter().map(|candidate| describe(candidate)).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::super::candidate::Level;
    use super::*;

    /// Each setting is its rounds' rates, its p99 and its failures. The first is the conf's own.
    fn recommend(settings: &[(&[f64], f64, u64)]) -> Recommendation {
        let candidates = settings.iter().enumerate().map(|(index, &(rates, p99_ms, failures))| {
            let run = |&rate: &f64| Sample {
                rate,
                successes: rate as u64,
                p99_ms: Some(p99_ms),
                failures,
                max_threads: 200,
                ..Sample::default()
            };
            let levels = vec![Level::new(16, rates.iter().map(run).collect())];
            Candidate { label: index.to_string(), set: Vec::new(), current: index == 0, levels }
        });
        Recommendation::of(&candidates.collect::<Vec<_>>(), true)
    }

    #[track_caller]
    fn assert_picks(settings: &[(&[f64], f64, u64)], finding: Finding, label: &str) {
        let recommendation = recommend(settings);
        assert_eq!(
            (recommendation.finding, recommendation.recommended.as_deref()),
            (finding, Some(label))
        );
    }

    #[test]
    fn the_same_lead_counts_only_when_the_rounds_are_steady() {
        let steady = [(&[99.0, 100.0, 101.0][..], 5.0, 0), (&[119.0, 120.0, 121.0], 5.0, 0)];
        assert_picks(&steady, Finding::Change, "1");
        assert_eq!(recommend(&steady).reasons[0], "It has a higher rate than 0 (1.20x).");
        let noisy = [(&[80.0, 100.0, 120.0][..], 5.0, 0), (&[100.0, 120.0, 140.0], 5.0, 0)];
        assert_picks(&noisy, Finding::WithinNoise, "0");
    }

    #[test]
    fn a_steady_but_tiny_lead_is_no_reason_to_change() {
        assert_picks(&[(&[100.0; 3], 5.0, 0), (&[102.0; 3], 5.0, 0)], Finding::WithinNoise, "0");
    }

    #[test]
    fn failing_requests_outweighs_rate() {
        assert_picks(&[(&[100.0; 3], 5.0, 0), (&[900.0; 3], 1.0, 50)], Finding::Keep, "0");
    }

    #[test]
    fn p99_decides_between_equal_rates() {
        assert_picks(&[(&[100.0; 3], 50.0, 0), (&[99.0; 3], 5.0, 0)], Finding::Change, "1");
    }

    #[test]
    fn the_best_setting_gets_a_warning_if_it_fails_requests() {
        let recommendation = recommend(&[(&[100.0; 2], 5.0, 100), (&[200.0; 2], 5.0, 200)]);
        assert!(
            recommendation.reasons.iter().any(|reason| reason.starts_with("Even it failed 50.0%"))
        );
    }

    #[test]
    fn one_round_or_no_success_gives_no_recommendation() {
        for rates in [&[100.0][..], &[0.0, 0.0]] {
            assert_eq!(recommend(&[(rates, 5.0, 0); 2]).finding, Finding::Inconclusive);
        }
    }

    #[test]
    fn equal_settings_are_seldom_told_apart() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut rate = || 1000.0 + 150.0 * (random.f64() + random.f64() + random.f64());
        let changes = (0..500).filter(|_| {
            let rates: [[f64; 3]; 8] = std::array::from_fn(|_| [rate(), rate(), rate()]);
            recommend(&rates.each_ref().map(|rates| (&rates[..], 5.0, 0))).finding
                == Finding::Change
        });
        assert!(changes.count() < 25);
    }
}
