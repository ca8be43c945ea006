//! Modes as people write them: `0644`, or `u=rw,g+X`.

/// The bits of a mode that are not the file's type.
pub const PERMISSIONS: u32 = 0o7777;
/// The umask of every task.
pub const UMASK: u32 = 0o022;

/// For the owner, the group and the others: how far their bits are shifted, and their special bit.
const CLASSES: [(char, u32, u32); 3] = [('u', 6, 0o4000), ('g', 3, 0o2000), ('o', 0, 0o1000)];

/// The mode that `text` makes of `current`, or `None` if it is neither octal nor symbolic.
pub fn apply(text: &str, current: u32, is_folder: bool) -> Option<u32> {
    let digits = text.trim();
    if let Ok(mode) = u32::from_str_radix(digits.strip_prefix("0o").unwrap_or(digits), 8) {
        return Some(mode & PERMISSIONS);
    }
    let mut mode = current & PERMISSIONS;
    for clause in text.split(',') {
        let mut parts = clause.split(['+', '-', '=']);
        let (who, masked) = match parts.next()? {
            "" => ("ugo", UMASK),
            "a" => ("ugo", 0),
            who => (who, 0),
        };
        let classes: Vec<_> = who.chars().map(class).collect::<Option<_>>()?;
        for (operator, letters) in clause.matches(['+', '-', '=']).zip(parts) {
            // Each class sees what the one before has done, as in Ansible, and unlike in chmod.
            for &(_, shift, special) in &classes {
                let bits_of = |letter| match letter {
                    'r' => Some((4 << shift) & !masked),
                    'w' => Some((2 << shift) & !masked),
                    'x' => Some((1 << shift) & !masked),
                    'X' => Some(u32::from(is_folder || mode & 0o111 != 0) << shift),
                    's' => Some(special & 0o6000),
                    't' => Some(special & 0o1000),
                    other => class(other).map(|(_, from, _)| ((mode >> from) & 7) << shift),
                };
                let bits = letters.chars().try_fold(0, |all, it| Some(all | bits_of(it)?))?;
                mode = match operator {
                    "+" => mode | bits,
                    "-" => mode & !bits,
                    _ => (mode & !((7 << shift) | special)) | bits,
                };
            }
        }
    }
    Some(mode)
}

fn class(letter: char) -> Option<(char, u32, u32)> {
    CLASSES.into_iter().find(|(name, ..)| *name == letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_come_out_as_ansibles_do() {
        for (text, current, is_folder, expected) in [
            ("0640", 0o777, false, 0o640),
            ("0o4755", 0, false, 0o4755),
            ("u=rw,g+X", 0o744, false, 0o644),
            ("u=rw,g+X", 0o700, true, 0o610),
            ("u=rw-x+X,g=r-x+X,o=", 0o755, false, 0o750),
            ("+w", 0o444, false, 0o644),
            ("a+w", 0o444, false, 0o666),
            ("go=u,o-w", 0o600, false, 0o664),
            ("ug+s,+t", 0o755, true, 0o7755),
            ("u=r", 0o4755, false, 0o455),
        ] {
            assert_eq!(apply(text, current, is_folder), Some(expected), "{text}");
        }
        for bad in ["0648", "rw", "u+q", "au+r", "u=r w"] {
            assert_eq!(apply(bad, 0o644, false), None, "{bad}");
        }
    }
}
