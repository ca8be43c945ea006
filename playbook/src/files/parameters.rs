//! The arguments of the actions that move files.

use std::sync::LazyLock;

use crate::action::{Action, Parameters, Shape};

/// `name` is text, `name?` is a flag, and `name*` may be anything.
fn listed(words: &[&'static str]) -> Vec<(&'static str, Shape)> {
    let shaped = |word: &'static str| match (word.strip_suffix('?'), word.strip_suffix('*')) {
        (Some(name), _) => (name, Shape::Flag),
        (_, Some(name)) => (name, Shape::Any),
        _ => (word, Shape::Text),
    };
    words.iter().flat_map(|words| words.split_whitespace()).map(shaped).collect()
}

const OF_A_FILE: &str =
    "src dest mode owner group attributes attr selevel serole setype seuser unsafe_writes?";
const OF_A_COPY: &str = "backup? force? follow? validate directory_mode";

static ALL: LazyLock<[Vec<(&str, Shape)>; 6]> = LazyLock::new(|| {
    [
        listed(&[OF_A_FILE, OF_A_COPY, "content* remote_src? local_follow? decrypt? checksum"]),
        listed(&[OF_A_FILE, OF_A_COPY, "newline_sequence block_start_string block_end_string variable_start_string
            variable_end_string comment_start_string comment_end_string trim_blocks? lstrip_blocks? output_encoding"]),
        listed(&[OF_A_FILE, "backup? follow? validate remote_src? regexp delimiter ignore_hidden? decrypt?"]),
        listed(&[OF_A_FILE, "remote_src? copy? creates list_files? exclude* include* keep_newer? extra_opts*
            validate_certs? io_buffer_size decrypt?"]),
        listed(&["src dest flat? fail_on_missing? validate_checksum?"]),
        // Those on the second line concern ssh, or how rsync finds and sends changes.
        listed(&["src dest mode delete? archive? recursive? perms? links? copy_links? rsync_opts* owner? group? times?
            checksum? compress? partial? delay_updates? dest_port private_key rsync_path rsync_timeout
            set_remote_user? ssh_connection_multiplexing? use_ssh_args? verify_host?"]),
    ]
});

pub(crate) fn of(action: &Action) -> Option<Parameters> {
    use Action::*;
    let position = [Copy, Template, Assemble, Unarchive, Fetch, Synchronize]
        .iter()
        .position(|it| it == action)?;
    Some(&ALL[position])
}
