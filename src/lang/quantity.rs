//! Sizes and durations as people type them.

use super::Diagnostic;

/// Reads `40G`, `40GB`, `40 GiB` or `1.5T` as bytes. All units are binary, as the schedulers read them.
pub fn parse_size(typed: &str) -> Result<u64, Diagnostic> {
    let typed = typed.trim();
    let (number, unit) = split_number(typed);
    let unit = unit.trim_start().to_ascii_lowercase();
    let refusal = Diagnostic::new(format!("`{typed}` is not a size"));
    let power = match unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(&unit) {
        "" if unit == "b" => Some(0),
        "" if number.is_some() && unit.is_empty() => {
            return Err(refusal.help(format!("schedulers disagree on its unit: write {typed}M or {typed}G")));
        }
        letter => ["k", "m", "g", "t", "p"].iter().position(|known| *known == letter).map(|index| index + 1),
    };
    let bytes = number.zip(power).and_then(|(number, power)| whole(number * 1024f64.powi(power as i32)));
    bytes.ok_or_else(|| refusal.help("write it like 512M, 40G or 1.5T"))
}

/// Reads `12h`, `1h30m`, `2d`, `150:00:00` or `2-12:00:00` as seconds.
pub fn parse_duration(typed: &str) -> Result<u64, Diagnostic> {
    parse_seconds(typed).map(|seconds| seconds.ceil() as u64)
}

/// As [`parse_duration`], but keeps fractions of a second.
pub fn parse_seconds(typed: &str) -> Result<f64, Diagnostic> {
    let typed = typed.trim();
    let refusal = Diagnostic::new(format!("`{typed}` is not a duration"));
    let is_count = |text: &str| text.parse::<u32>().is_ok();
    if is_count(typed) {
        return Err(refusal.help(format!("schedulers disagree on its unit: write {typed}s, {typed}m or {typed}h")));
    }
    if let Some((large, small)) = typed.split_once(':')
        && is_count(large)
        && is_count(small)
    {
        let choices = format!("write {large}h{small}m or {large}m{small}s");
        return Err(refusal.help(format!("schedulers disagree on what it means: {choices}")));
    }
    let seconds = if typed.contains(':') { clock(typed) } else { with_units(typed) };
    let seconds = seconds.filter(|seconds| whole(*seconds).is_some());
    seconds.ok_or_else(|| refusal.help("write it like 90m, 12h, 1h30m, 2d, 150:00:00 or 2-12:00:00"))
}

fn clock(typed: &str) -> Option<f64> {
    let (days, time) = typed.split_once('-').unwrap_or(("0", typed));
    let fields: Option<Vec<u32>> = [days].into_iter().chain(time.split(':')).map(|field| field.parse().ok()).collect();
    let [days, hours, minutes, seconds] = <[u32; 4]>::try_from(fields?).ok()?.map(f64::from);
    Some(((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds)
}

fn with_units(mut rest: &str) -> Option<f64> {
    let mut total = 0.0;
    loop {
        let (number, after) = split_number(rest);
        let after = after.trim_start();
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        total += number?
            * match unit.to_ascii_lowercase().as_str() {
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86400.0,
                _ => return None,
            };
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(total);
        }
    }
}

fn split_number(typed: &str) -> (Option<f64>, &str) {
    let (number, rest) = typed.split_at(typed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(typed.len()));
    (number.parse().ok(), rest)
}

/// Rounds up. The upper bound keeps later sums and multiples from overflowing.
pub(super) fn whole(amount: f64) -> Option<u64> {
    (0.0..=2f64.powi(56)).contains(&amount).then(|| amount.ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_every_spelling() {
        for typed in ["40G", "40GB", "40gb", "40 GiB", "40960M", " 40g "] {
            assert_eq!(parse_size(typed), Ok(40 << 30), "{typed}");
        }
        assert_eq!(parse_size("1.5T"), Ok(3 << 39));
        for typed in ["40", "", "G", "-1G", "1e3G", "40 GG", "1,5G", "99999999999P", "4ib"] {
            assert!(parse_size(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn durations_in_every_spelling() {
        let cases = [("12h", 43200), ("90m", 5400), ("1h30m", 5400), ("1h 30min", 5400), ("2d", 172800)];
        for (typed, seconds) in cases.into_iter().chain([("150:00:00", 540000), ("2-12:00:00", 216000)]) {
            assert_eq!(parse_duration(typed), Ok(seconds), "{typed}");
        }
        for typed in ["", "h", "1h30", "1:2:3:4", "2-12", "-1h"] {
            assert!(parse_duration(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn an_ambiguous_duration_is_refused_with_its_readings() {
        let help = |typed| parse_duration(typed).unwrap_err().help.clone().unwrap();
        assert_eq!(help("12:00"), "schedulers disagree on what it means: write 12h00m or 12m00s");
        assert_eq!(help("30"), "schedulers disagree on its unit: write 30s, 30m or 30h");
    }
}
