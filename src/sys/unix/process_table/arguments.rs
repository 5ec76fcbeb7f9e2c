//! Splits what macOS's `KERN_PROCARGS2` returns.

/// The arguments and the environment, in each of which a zero ends every string.
///
/// They come after the number of arguments, the program's path, and any number of zeros.
pub(super) fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (count, rest) = bytes.split_first_chunk()?;
    let rest = &rest[memchr::memchr(0, rest)?..];
    let rest = &rest[rest.iter().position(|&byte| byte != 0)?..];
    let last = (u32::from_ne_bytes(*count) as usize).checked_sub(1)?;
    Some(rest.split_at(memchr::memchr_iter(0, rest).nth(last)? + 1))
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn argument_is_never_taken_for_part_of_the_environment() {
        let bytes = [&3_u32.to_ne_bytes()[..], b"/bin/grep\0\0\0grep\0\0A=1\0B=2\0"].concat();
        assert_eq!(split(&bytes), Some((&b"grep\0\0A=1\0"[..], &b"B=2\0"[..])));
        for len in 0..bytes.len() - b"B=2\0".len() {
            assert_eq!(split(&bytes[..len]), None, "{len} bytes");
        }
    }
}
