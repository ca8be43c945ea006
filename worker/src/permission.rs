//! Whether a key may have this worker do some work.

use hostq_shared::{
    PublicKey,
    trust::{Grant, Trust},
    wire::{Action, Work},
};
use hostq_system::machine;

use crate::modules::Modules;

/// What `signer` may do, or why it may do nothing.
pub(crate) fn grant_of(trust: &Trust, signer: Option<PublicKey>) -> Result<&Grant, String> {
    let signer = signer.ok_or("it has no valid signature")?;
    trust.grant(&signer).ok_or_else(|| {
        format!("the key {} is not in the worker's trust file", signer.fingerprint())
    })
}

/// Gives the reason for a rejection as the error. Work that a server has signed for another key must
/// be allowed to both, so that no key gains anything by going through the server.
pub(crate) fn check(
    trust: &Trust,
    signer: Option<PublicKey>,
    work: &Work,
    modules: &Modules,
) -> Result<(), String> {
    check_key(trust, signer, work, modules)?;
    let Some(requester) = work.requested_by else { return Ok(()) };
    check_key(trust, Some(requester), work, modules)
        .map_err(|why| format!("it was signed on behalf of another key, and {why}"))
}

fn check_key(
    trust: &Trust,
    signer: Option<PublicKey>,
    work: &Work,
    modules: &Modules,
) -> Result<(), String> {
    let module = match &work.action {
        Action::Module { name, .. } => Some(name),
        _ => None,
    };
    let open_to_all;
    let grant =
        match (grant_of(trust, signer), module.filter(|name| modules.unsigned.contains(name))) {
            (Ok(grant), unsigned) if unsigned.is_none() || grant.is_unlimited() => grant,
            (_, Some(name)) => {
                open_to_all = Grant { modules: Some(vec![name.clone()]), users: None };
                &open_to_all
            }
            (untrusted, None) => untrusted?,
        };
    if grant.is_unlimited() {
        return Ok(());
    }
    let in_process = module.is_some_and(|name| modules.find(name).is_in_process());
    grant.check(work, in_process, machine::own_user_name)
}
