package api

// GuestAskPass is the file, among those of a guest with a token credential,
// that answers git's prompts with a placeholder. GIT_ASKPASS names it.
const GuestAskPass = "/etc/weir/credentials/git-askpass"
