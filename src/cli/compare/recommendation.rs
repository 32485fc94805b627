//! Picks a setting, or says that the figures cannot tell them apart.
//!
//! Every claim is about two settings, and holds only if they differ by more than the noise between
//! rounds. A change is recommended only to a setting that beats the conf's own in that way. Of
//! several that do and that tie, the one nearest the conf wins.

use serde::Serialize;

use super::candidate::{Candidate, Sample};
use super::explanation;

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
    /// Why the winner won, and what limits it.
    pub explanation: Vec<String>,
    pub reasons: Vec<String>,
    /// What to put in the conf, if a change is recommended.
    pub conf: Option<String>,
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

    /// How far `one` is ahead of `other`.
    fn lead(&self, one: &Candidate, other: &Candidate) -> f64 {
        self.overall(one) - self.overall(other)
    }

    /// Keeps those within `margin` of the best.
    fn keep_best(&self, remaining: &mut Vec<&Candidate>, margin: f64) {
        let best = remaining.iter().map(|it| self.overall(it)).fold(f64::MIN, f64::max);
        remaining.retain(|candidate| self.overall(candidate) >= best - margin);
    }
}

/// What counts as a difference in one comparison.
struct Thresholds {
    failed_share: f64,
    rate: f64,
    p99: f64,
}

/// How one setting stands to another.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    FailsLess,
    HigherRate,
    BetterP99,
    Tie,
    Worse,
}

impl Thresholds {
    fn of(results: &[Candidate], least_failed: f64) -> Self {
        // Where all of them fail requests, the shares themselves are noisy.
        let failed_share = least_failed * 1.5 + TOLERATED_FAILURES;
        let unmeasured = Self { failed_share, rate: 0.0, p99: 0.0 };
        let passing: Vec<_> = results.iter().filter(|it| !unmeasured.rules_out(it)).collect();
        Self { rate: RATE.margin(&passing), p99: P99.margin(&passing), ..unmeasured }
    }

    fn rules_out(&self, candidate: &Candidate) -> bool {
        let share = failed_share(candidate);
        share > self.failed_share || share >= 1.0
    }

    fn standing(&self, one: &Candidate, other: &Candidate) -> Standing {
        match (RATE.lead(one, other), P99.lead(one, other)) {
            _ if self.rules_out(one) => Standing::Worse,
            _ if self.rules_out(other) => Standing::FailsLess,
            (rate, _) if rate > self.rate => Standing::HigherRate,
            (rate, p99) if rate < -self.rate || p99 < -self.p99 => Standing::Worse,
            (_, p99) if p99 > self.p99 => Standing::BetterP99,
            _ => Standing::Tie,
        }
    }

    /// The best of those that beat the conf's own setting, or else that.
    fn choose<'a>(&self, results: &'a [Candidate]) -> &'a Candidate {
        let beats_current = |it: &&Candidate| {
            !matches!(self.standing(it, &results[0]), Standing::Tie | Standing::Worse)
        };
        let mut remaining: Vec<_> = results.iter().filter(beats_current).collect();
        RATE.keep_best(&mut remaining, self.rate);
        P99.keep_best(&mut remaining, self.p99);
        remaining.into_iter().min_by_key(|it| it.setting.distance()).unwrap_or(&results[0])
    }
}

impl Recommendation {
    /// The first of `results` is the conf's own setting.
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
        let thresholds = Thresholds::of(results, least_failed);
        let chosen = thresholds.choose(results);
        let others = |standing| -> Vec<&Candidate> {
            let others = results.iter().filter(|other| !std::ptr::eq(*other, chosen));
            others.filter(|other| thresholds.standing(chosen, other) == standing).collect()
        };
        let ties = others(Standing::Tie);
        let [noise, p99_noise] = [thresholds.rate, thresholds.p99].map(|it| it.exp_m1() * 100.0);
        let remedy = "Use a quieter machine, or more --rounds or --seconds";
        // With so much noise, a tie says nothing.
        let is_noisy = noise > NOISY_PERCENT;
        if is_noisy && chosen.current && !ties.is_empty() {
            let why = format!("rates up to {noise:.0}% apart may be noise in this run. {remedy}");
            return Self { noise_percent: Some(noise), ..Self::inconclusive(&why) };
        }

        let label = chosen.label();
        let (finding, headline) = if !chosen.current {
            (Finding::Change, format!("Recommended: {label}."))
        } else if ties.len() + 1 == results.len() {
            (Finding::WithinNoise, format!("The differences are within noise: keep {label}."))
        } else {
            (Finding::Keep, format!("Recommended: keep {label}. Nothing tried is clearly better."))
        };
        let lead = |metric: &Metric, standing| {
            let times = |other: &Candidate| metric.lead(chosen, other).exp();
            list(&others(standing), |other| format!("{} ({:.2}x)", other.label(), times(other)))
        };
        let failures =
            |other: &Candidate| format!("{} ({:.1}%)", other.label(), failed_share(other) * 100.0);
        let reasons = [
            ("It has a higher rate than", lead(&RATE, Standing::HigherRate)),
            ("At a like rate, it has a better p99 than", lead(&P99, Standing::BetterP99)),
            ("Ruled out for failing requests:", list(&others(Standing::FailsLess), failures)),
            ("Within noise of it:", list(&ties, |other| other.label().into())),
        ];
        let reasons = reasons.iter().filter(|(_, who)| !who.is_empty());
        let mut reasons: Vec<String> = reasons.map(|(how, who)| format!("{how} {who}.")).collect();
        reasons.extend(failure_warning(chosen, uses_executor));
        reasons.push(format!(
            "Rates less than {noise:.0}% apart, and p99s less than {p99_noise:.0}%, count as noise in this run."
        ));
        reasons.extend(is_noisy.then(|| format!("That is a lot. {remedy}.")));

        let is_change = finding == Finding::Change;
        let why = is_change.then(|| explanation::of_change(chosen, &results[0], uses_executor));
        let no_faster = [others(Standing::HigherRate), others(Standing::BetterP99), ties].concat();
        // Another pool or another parameter may be why one of them was no faster.
        let alike = |it: &&Candidate| !it.setting.changes_more && !chosen.setting.changes_more;
        let no_faster: Vec<_> = no_faster.into_iter().filter(|it| alike(it) && !is_noisy).collect();
        let limit = explanation::of_limit(chosen, &no_faster, uses_executor);
        Self {
            finding,
            recommended: Some(label.into()),
            noise_percent: Some(noise),
            headline,
            explanation: why.into_iter().chain(limit).collect(),
            reasons,
            conf: is_change.then(|| chosen.setting.conf_lines()),
        }
    }

    fn inconclusive(why: &str) -> Self {
        Self {
            finding: Finding::Inconclusive,
            recommended: None,
            noise_percent: None,
            headline: format!("No recommendation: {why}."),
            explanation: Vec::new(),
            reasons: Vec::new(),
            conf: None,
        }
    }
}

fn failure_warning(chosen: &Candidate, uses_executor: bool) -> Option<String> {
    let share = failed_share(chosen);
    let limits = if uses_executor { "max_threads or queue" } else { "max_in_flight" };
    (share > TOLERATED_FAILURES).then(|| {
        let percent = share * 100.0;
        format!("Even it failed {percent:.1}% of requests. If they were rejected, raise {limits}.")
    })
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
    use super::super::setting::Setting;
    use super::*;

    /// Each setting is its rounds' rates, its p99 and its failures. The first is the conf's own.
    fn candidates(settings: &[(&[f64], f64, u64)]) -> Vec<Candidate> {
        let candidates = settings.iter().enumerate().map(|(index, &(rates, p99_ms, failures))| {
            let run = |&rate: &f64| Sample {
                rate,
                successes: rate as u64,
                p50_ms: Some(p99_ms),
                p99_ms: Some(p99_ms),
                failures,
                peak_threads: 8,
                max_threads: 8,
                ..Sample::default()
            };
            let levels = vec![Level::new(16, rates.iter().map(run).collect())];
            let setting =
                Setting { label: index.to_string(), changes_pool: index > 0, ..Setting::default() };
            Candidate { setting, current: index == 0, levels, route: None }
        });
        candidates.collect()
    }

    fn recommend(settings: &[(&[f64], f64, u64)]) -> Recommendation {
        Recommendation::of(&candidates(settings), true)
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
        assert_eq!(recommend(&noisy).recommended, None);
    }

    #[test]
    fn much_noise_gives_no_recommendation_unless_a_lead_passes_it() {
        let current = (&[70.0, 100.0, 130.0][..], 5.0, 0);
        let twice = recommend(&[current, (&[140.0, 200.0, 260.0], 5.0, 0)]);
        assert!(twice.headline.starts_with("No recommendation: rates up to"), "{twice:?}");
        assert_picks(&[current, (&[1400.0, 2000.0, 2600.0], 5.0, 0)], Finding::Change, "1");
    }

    #[test]
    fn no_lead_within_the_noise_is_claimed_or_acted_on() {
        // The second is within 3% of each of the others, which are 4% apart.
        let chain = [(&[100.0; 3][..], 9.0, 0), (&[102.0; 3], 5.0, 0), (&[104.0; 3], 9.0, 0)];
        let claim = "At a like rate, it has a better p99 than 0 (1.80x), 2 (1.80x).";
        assert_eq!(recommend(&chain).reasons[0], claim);
        let chain = [(&[100.0; 3][..], 5.0, 0), (&[102.0; 3], 5.0, 0), (&[104.0; 3], 9.0, 0)];
        assert_picks(&chain, Finding::Change, "2");
    }

    #[test]
    fn a_tie_goes_to_the_current_kind_and_else_to_one_with_a_queue() {
        let rates = [[100.0; 3], [204.0; 3], [202.0; 3], [200.0; 3]];
        let mut all = candidates(&rates.each_ref().map(|rates| (&rates[..], 5.0, 0)));
        all[1].setting.new_kind = Some("fixed".into());
        all[2].setting.new_kind = Some("jetty".into());
        assert_eq!(Recommendation::of(&all, true).recommended.unwrap(), "3");
        assert_eq!(Recommendation::of(&all[..3], true).recommended.unwrap(), "2");
    }

    #[test]
    fn the_explanation_follows_the_waits_the_threads_and_the_cpu() {
        let explain = |rate: f64, wait_ms, cpu_percent| {
            let mut all = candidates(&[(&[100.0; 3], 50.0, 0), (&[rate; 3], 50.0, 0)]);
            let current = &mut all[0].levels[0].summary;
            (current.wait_ms, current.cpu_percent) = (wait_ms, cpu_percent);
            all[1].levels[0].summary.peak_threads = if rate > 0.0 { 16 } else { 8 };
            Recommendation::of(&all, true).explanation.remove(0)
        };
        for (text, wanted) in [
            (explain(200.0, 25.0, 5.0), "Requests waited 25.0 ms for one of 8 threads. With 16"),
            (explain(100.0, 25.0, 5.0), "not the limit: 1 ran 16 threads rather than 8"),
            (explain(100.0, 0.1, 5.0), "not the limit: requests waited 0.10 ms"),
            (explain(100.0, 25.0, 1e6), "not the limit, the CPU is"),
            (explain(0.0, 25.0, 5.0), "more may help: --try max_threads=16"),
        ] {
            assert!(text.contains(wanted), "{text}");
        }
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
