//! Sizes and times, as messages show them and as schedulers write them.

pub(crate) const MEBIBYTE: u64 = 1 << 20;
pub(crate) const GIBIBYTE: u64 = 1 << 30;

/// `40G`, `1.5G`, `512M`: binary units, with one decimal at most.
pub fn size(bytes: u64) -> String {
    let units = [("P", 50), ("T", 40), ("G", 30), ("M", 20), ("K", 10)];
    let Some((unit, shift)) = units.into_iter().find(|(_, shift)| bytes >> shift > 0) else {
        return format!("{bytes}B");
    };
    let amount = format!("{:.1}", bytes as f64 / (1u64 << shift) as f64);
    format!("{}{unit}", amount.trim_end_matches(".0"))
}

/// `1h30m`, `45s`, `2d`.
pub fn duration(seconds: u64) -> String {
    let parts = [(seconds / 86400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let text: String = parts.iter().filter(|(amount, _)| *amount > 0).map(|(n, unit)| format!("{n}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

/// `HH:MM:SS`, where the hours may pass 24. Never zero, which schedulers read as no limit.
pub(crate) fn clock(seconds: u64) -> String {
    let seconds = seconds.max(1);
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// `40G` or `1536M`: whole units, rounded up. Never zero, which Slurm reads as the whole node.
pub(crate) fn whole_size(bytes: u64) -> String {
    match bytes.div_ceil(MEBIBYTE).max(1) {
        mebibytes if mebibytes % 1024 == 0 => format!("{}G", mebibytes / 1024),
        mebibytes => format!("{mebibytes}M"),
    }
}

/// Reads `S`, `M:S`, `H:M:S`, `D:H:M:S` or `D-H:M:S`.
pub(crate) fn parse_clock(text: &str) -> Option<u64> {
    let mut parts = text.trim().rsplit([':', '-']).zip([1u64, 60, 3600, 86400]);
    parts.try_fold(0u64, |total, (part, unit)| total.checked_add(part.parse::<u64>().ok()?.checked_mul(unit)?))
}

/// Reads `64.000G` or `512gb` as binary units, and a bare number as bytes.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let amount = text.trim_end_matches(char::is_alphabetic);
    let unit = text.strip_prefix(amount)?.trim_end_matches('b');
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == unit)?;
    Some((amount.parse::<f64>().ok()? * 1024f64.powi(power as i32)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_use_the_largest_unit() {
        let sizes = [40 << 30, 1536 << 20, 512 << 20, 100, 0].map(size);
        assert_eq!(sizes, ["40G", "1.5G", "512M", "100B", "0B"]);
        assert_eq!([5400, 45, 172800, 0].map(duration), ["1h30m", "45s", "2d", "0s"]);
    }

    #[test]
    fn requests_round_up_and_are_never_zero() {
        assert_eq!([0, 1, (1 << 30) + 1, 4 << 30].map(whole_size), ["1M", "1M", "1025M", "4G"]);
        assert_eq!([0, 540_000].map(clock), ["00:00:01", "150:00:00"]);
    }

    #[test]
    fn replies_are_read_or_left_open() {
        let times = ["2-00:00:00", "10:00", "90", "INFINITY", ""].map(parse_clock);
        assert_eq!(times, [Some(172800), Some(600), Some(90), None, None]);
        let sizes = ["64.000G", "2kb", "0.000B", "-", "INFINITY"].map(parse_size);
        assert_eq!(sizes, [Some(64 << 30), Some(2048), Some(0), None, None]);
    }
}
