//! What the status of a failed completion means for its connection.

use uct_core::Error;

use super::sys::*;

/// The error for `status`, which names it unless the peer has merely stopped answering.
pub(crate) fn completion_error(status: ibv_wc_status) -> Error {
    macro_rules! by_name {
        (ours: $($ours:ident)*; theirs: $($theirs:ident $why:literal)*) => {
            match status {
                IBV_WC_RETRY_EXC_ERR | IBV_WC_WR_FLUSH_ERR => Error::PeerDied,
                $($ours => Error::Os { call: concat!("a work request (", stringify!($ours), ")"), errno: libc::EIO },)*
                $($theirs => Error::Protocol(concat!($why, " (", stringify!($theirs), ")")),)*
                _ => Error::Os { call: "a work request (with a status that the log gives)", errno: libc::EIO },
            }
        };
    }
    by_name! {
        ours:
            IBV_WC_LOC_QP_OP_ERR IBV_WC_LOC_PROT_ERR IBV_WC_LOC_ACCESS_ERR IBV_WC_MW_BIND_ERR
            IBV_WC_RNR_RETRY_EXC_ERR IBV_WC_RESP_TIMEOUT_ERR IBV_WC_FATAL_ERR IBV_WC_GENERAL_ERR;
        theirs:
            IBV_WC_LOC_LEN_ERR "it sent more than a receive buffer holds"
            IBV_WC_BAD_RESP_ERR "its device gave an answer that does not fit"
            IBV_WC_REM_INV_REQ_ERR "its device took a request for invalid"
            IBV_WC_REM_ACCESS_ERR "its device refused access to a region that it granted"
            IBV_WC_REM_OP_ERR "its device could not carry out a request"
            IBV_WC_REM_ABORT_ERR "its device aborted a request"
    }
}
