//! Keeps users' text from becoming part of a shell command.

pub fn shell_word(text: &str) -> String {
    let is_plain =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:,=/".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
