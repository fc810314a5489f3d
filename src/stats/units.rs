//! Numbers and names as people read them.

/// `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1.5 MiB`.
pub fn bytes(number: u64) -> String {
    bytesize::ByteSize(number).display().iec().to_string()
}

/// `0.4`, `12` or `1,234`.
pub fn rate(per_second: f64) -> String {
    if per_second > 0.0 && per_second < 9.95 { format!("{per_second:.1}") } else { count(per_second.round() as u64) }
}

/// `12ms`, `3.4s`, `5m 06s`, `2h 05m` or `3d 04h`.
pub fn time(seconds: f64) -> String {
    match seconds as u64 {
        _ if seconds <= 0.0 => "0s".to_owned(),
        _ if seconds < 0.01 => format!("{:.1}ms", seconds * 1e3),
        0 => format!("{}ms", (seconds * 1e3) as u64),
        1..10 => format!("{seconds:.1}s"),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole @ 3600..86_400 => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d {:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

/// `1 table` or `2 tables`.
pub fn several(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as u64), if number == 1 { "" } else { "s" })
}

/// Spells out control characters, with which a table's name could break a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { out.extend(character.escape_default()) } else { out.push(character) }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_their_two_largest_units() {
        let texts = [0.0, 0.0025, 0.25, 3.44, 59.9, 306.0, 7500.0, 273_600.0].map(time);
        assert_eq!(texts, ["0s", "2.5ms", "250ms", "3.4s", "59s", "5m 06s", "2h 05m", "3d 04h"]);
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        assert_eq!(printable("größe\n\x1b[2J"), "größe\\n\\u{1b}[2J");
    }
}
