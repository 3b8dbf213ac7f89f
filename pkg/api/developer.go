package api

// A developer is a member of the socket's group, or the holder of a token with
// RoleDeveloper. What they make has an owner: UserOwner or TokenOwner, and then
// their name. What an admin makes has none.
const (
	UserOwner  = "user:"
	TokenOwner = "token:"
	// DeveloperTagPrefix begins the key of every tag that a developer sets, so
	// that rules and a SIEM can trust the others.
	DeveloperTagPrefix = "user."
)

// Allowance is what the operator grants to one developer. A limit that is zero
// is the one in the daemon's settings. Sizes are in bytes.
type Allowance struct {
	// Policies are those that their sandboxes may have.
	Policies []string `json:"policies,omitempty"`
	// Registries are those that they may pull from: a host, with or without the start of a path.
	Registries []string `json:"registries,omitempty"`
	// Snapshots are the operator's that they may start sandboxes from, by name or by id.
	Snapshots []string `json:"snapshots,omitempty"`
	// Tags are set on each of their sandboxes.
	Tags map[string]string `json:"tags,omitempty"`

	MaxSandboxes int `json:"max_sandboxes,omitempty"`
	MaxSnapshots int `json:"max_snapshots,omitempty"`
	// MaxDisk is for their workspaces, volumes, snapshots and images together.
	MaxDisk int64 `json:"max_disk,omitempty"`
	// MaxCPUs, MaxMemory and MaxScratch are for each sandbox, and MaxTTL is the most time that it may have left.
	MaxCPUs    int      `json:"max_cpus,omitempty"`
	MaxMemory  int64    `json:"max_memory,omitempty"`
	MaxScratch int64    `json:"max_scratch,omitempty"`
	MaxTTL     Duration `json:"max_ttl,omitempty"`
}

// Developer is what one member of the socket's group is granted, beyond what the settings grant to all.
type Developer struct {
	// ID is the user's name, or their uid if /etc/passwd has no name for it.
	ID string `json:"id"`
	Allowance
}
