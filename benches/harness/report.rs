//! The Markdown table. Each row is printed as soon as it is measured.

use super::rounds::Series;

pub(super) const KIB: f64 = 1024.0;
pub(super) const MIB: f64 = KIB * KIB;

#[derive(Clone, Copy)]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub(super) fn head(machine: &str, rounds: u16) {
    println!("{machine}. A ratio is the median of {rounds} rounds, with their range.\n");
    println!("| Measure | Result | Target | Detail |\n|---|--:|--:|---|");
}

pub(super) fn ratio(measure: &str, ratios: &Series, target: Target, detail: &str) {
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| ratios.quantile(share));
    let range = if ratios.len() > 1 { format!(" ({least:.2}–{most:.2})") } else { String::new() };
    let result = format!("{median:.2} ×{range}");
    row(measure, &result, &target.judge(median, |bound| format!("{bound} ×")), detail);
}

pub(super) fn size(measure: &str, bytes: f64, target: Target, detail: &str) {
    let show = |bytes: f64| match bytes {
        ..10_000.0 => format!("{} bytes", count(bytes)),
        ..MIB => format!("{} KiB", (bytes / KIB * 10.0).round() / 10.0),
        _ => format!("{} MiB", (bytes / MIB * 10.0).round() / 10.0),
    };
    row(measure, &show(bytes), &target.judge(bytes, show), detail);
}

pub(super) fn row(measure: &str, result: &str, target: &str, detail: &str) {
    println!("| {measure} | {result} | {target} | {detail} |");
}

pub(super) fn time(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
}

pub(super) fn count(n: f64) -> String {
    match n.round() as u64 {
        n @ ..1000 => n.to_string(),
        n => format!("{},{:03}", count((n / 1000) as f64), n % 1000),
    }
}

impl Target {
    fn judge(self, figure: f64, show: impl Fn(f64) -> String) -> String {
        let (sign, bound, is_met) = match self {
            Self::AtLeast(bound) => ('≥', bound, figure >= bound),
            Self::AtMost(bound) => ('≤', bound, figure <= bound),
            Self::None => return String::new(),
        };
        format!("{sign} {}{}", show(bound), if is_met { "" } else { ", **missed**" })
    }
}
