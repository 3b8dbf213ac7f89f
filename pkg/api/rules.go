package api

import "time"

// RuleInfo describes one rule.
type RuleInfo struct {
	// Kind is allow, deny, ask, budget or react, or baseline for a baseline's inspect block.
	Kind   string `json:"kind"`
	Rule   string `json:"rule"`
	RuleAt string `json:"rule_at"`
	// Baseline names the baseline that it is in.
	Baseline    string `json:"baseline,omitempty"`
	Description string `json:"description,omitempty"`
	Owner       string `json:"owner,omitempty"`
	Ticket      string `json:"ticket,omitempty"`
	Expires     string `json:"expires,omitempty"`
	// Schedule has the days, hours and zone that it is kept to.
	Schedule string `json:"schedule,omitempty"`
}

// RuleHits says how much each rule has been used.
type RuleHits struct {
	// Since is when the counting began. It is left out if nothing has been logged.
	Since time.Time `json:"since,omitzero"`
	Rules []RuleUse `json:"rules"`
}

// RuleUse is one rule's count, over all the policies that have it.
type RuleUse struct {
	ID string `json:"id"`
	RuleInfo
	Policies  []string  `json:"policies"`
	Hits      int64     `json:"hits"`
	Last      time.Time `json:"last,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// List is the state of a list that the rules use.
type List struct {
	ID      string `json:"id"`
	Entries int    `json:"entries"`
	// BadLines counts the lines that were passed over.
	BadLines int `json:"bad_lines,omitempty"`
	// Checked is when its source last gave good entries.
	Checked time.Time `json:"checked,omitzero"`
	// Problem says why the last update was not taken, so that older entries are in force.
	Problem string `json:"problem,omitempty"`
}

// ReloadOptions is the body of a reload, and may be left out.
type ReloadOptions struct {
	// Force takes rules that leave sandboxes without a policy, and lists that are empty or have shrunk.
	Force bool `json:"force,omitempty"`
}

// Explanation says how the rules judge a request, or a flow from the log.
type Explanation struct {
	Request string `json:"request"`
	Policy  string `json:"policy"`
	// Logged is the flow, when one was asked about. OtherRules says that it ran under other rules.
	Logged     *Event `json:"logged,omitempty"`
	OtherRules bool   `json:"other_rules,omitempty"`
	// Verdict is allow, ask, deny or error, or depends if it rests on what is not known.
	Verdict string `json:"verdict"`
	Reason  Reason `json:"reason,omitempty"`
	Detail  string `json:"detail,omitempty"`
	Rule    string `json:"rule,omitempty"`
	RuleAt  string `json:"rule_at,omitempty"`
	// Deciding describes that rule.
	Deciding   *RuleInfo       `json:"deciding,omitempty"`
	Route      *Route          `json:"route,omitempty"`
	Effects    []ExplainedRule `json:"effects,omitempty"`
	Labels     []string        `json:"labels,omitempty"`
	NearMisses []ExplainedRule `json:"near_misses,omitempty"`
	// StoppedBy names what ended a logged flow, if the rules did not. RulesVerdict is then theirs alone.
	StoppedBy    string   `json:"stopped_by,omitempty"`
	RulesVerdict string   `json:"rules_verdict,omitempty"`
	Remedies     []Remedy `json:"remedies,omitempty"`
	// Grant is the narrowest that would pass a logged request for which there is no rule.
	Grant *GrantSpec `json:"grant,omitempty"`
}

// ExplainedRule is a rule that acts on a request, or nearly does.
type ExplainedRule struct {
	RuleInfo
	Why []string `json:"why"`
}

// Remedy is one way to let a refused flow pass.
type Remedy struct {
	What string `json:"what"`
	HCL  string `json:"hcl,omitempty"`
}

// Route says how a host is reached. What is left out is the node's default: its own resolvers, no proxy, and the system's roots.
type Route struct {
	Upstream   string   `json:"upstream,omitempty"`
	UpstreamAt string   `json:"upstream_at,omitempty"`
	Resolvers  []string `json:"resolvers,omitempty"`
	Proxies    []string `json:"proxies,omitempty"`
	CAFile     string   `json:"ca_file,omitempty"`
	Networks   []string `json:"networks,omitempty"`
	ClientCert bool     `json:"client_cert,omitempty"`
}
