//! `synchronize`, as a copy of a folder.

use hostq_producer::{Placement, Source};

use super::{Sent, source::find};
use crate::Mistake;
use crate::payload::Args;
use crate::template::{Scope, value::one_or_many};
use crate::words::unquote;

pub(super) fn source(
    args: &Args,
    scope: &Scope,
    to: &mut Placement,
) -> Result<(Source, Sent), Mistake> {
    let refuse = |what: &str| {
        Err(Mistake::new(format!("`synchronize` does not support {what}"))
            .fix("run rsync with `command`, or use `copy` or `fetch`"))
    };
    let (path, archives) = (find(args, "files", scope)?, args.flag("archive", true));
    let (mut excluded, follows) = (Vec::new(), args.flag("copy_links", false));
    if args.text("mode").is_some_and(|mode| mode != "push") {
        return refuse("`mode: pull`");
    } else if path.is_dir() && !args.flag("recursive", archives) {
        return refuse("a folder without `recursive`");
    }
    to.delete = args.flag("delete", false);
    for option in args.get("rsync_opts").into_iter().flat_map(one_or_many).map(|it| it.to_string())
    {
        match option.strip_prefix("--exclude").map(|rest| rest.split_at_checked(1)) {
            Some(Some(("=" | " ", glob))) => excluded.push(unquote(glob).to_owned()),
            _ if option == "--exclude" => {
                return refuse("`--exclude` alone; write `--exclude=PATTERN`");
            }
            _ if option == "--delete" => to.delete = true,
            _ if ["--no-motd", "--no-owner", "--no-group", "--quiet", "-q"].contains(&&*option) => {
            }
            _ => return refuse(&format!("`{option}`")),
        }
    }
    let mode = args.flag("perms", archives).then(|| Placement::PRESERVE.to_owned());
    (to.mode, to.directory_mode, to.inherit_mode) = (mode.clone(), mode, true);
    let source = Source::path(path.to_string_lossy()).follow_links(follows).exclude(excluded);
    Ok((source, Sent { path: Some(path), bytes: None }))
}
