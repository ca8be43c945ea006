//! hostq's wire types, state fold, signing and broker link.
