//! The API server's errors in words.

/// The innermost cause, which is the one that says what happened.
pub(crate) fn cause_of(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let last = chain.last().unwrap_or(error);
    last.downcast_ref::<Box<kube::core::Status>>()
        .map_or_else(|| last.to_string(), |status| status.message.clone())
}
