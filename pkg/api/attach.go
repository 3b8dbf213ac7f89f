package api

// AttachedDriver is the driver of a sandbox that something other than Weir runs.
const AttachedDriver = "attached"

// Link says where such a sandbox's packets are: in a namespace, or on a tap.
type Link struct {
	// Namespace is the absolute path of a network namespace, which gets an
	// interface by the name of Interface (default "eth0").
	Namespace string `json:"namespace,omitempty"`
	Interface string `json:"interface,omitempty"`
	// Tap names a tap on Weir's host. MAC is that of the guest behind it; if
	// it is left out, Weir chooses one, which the guest must then take.
	Tap string `json:"tap,omitempty"`
	MAC string `json:"mac,omitempty"`
}

// AttachSpec asks for an Attachment.
type AttachSpec struct {
	Link
	Name   string            `json:"name,omitempty"`
	Policy string            `json:"policy,omitempty"`
	Tags   map[string]string `json:"tags,omitempty"`
	// TTL is zero for as long as the namespace or the tap lasts.
	TTL Duration `json:"ttl,omitempty"`
	// Bandwidth is in bytes a second.
	Bandwidth int64 `json:"bandwidth,omitempty"`
}

// Attachment is what the owner of an attached sandbox must pass on to it. It
// holds placeholders, and no secret.
type Attachment struct {
	// ID is the sandbox's.
	ID      string       `json:"id"`
	Network GuestNetwork `json:"network"`
	// Env holds K=V pairs.
	Env   []string    `json:"env"`
	Files []GuestFile `json:"files,omitempty"`
	// CA is the certificate that the sandbox must trust, as PEM.
	CA string `json:"ca"`
}
