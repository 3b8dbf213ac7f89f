package api

// GuestInNamespaces is the name under which the namespace driver starts
// weir-init. It then reads a GuestRoot from standard input, and answers with a
// GuestReply on standard output. Numbers in a GuestRoot are file descriptors
// that weir-init has inherited.
const GuestInNamespaces = "weir-init:namespace"

// GuestIdle is a name under which weir-init only waits for the end of its input.
const GuestIdle = "weir-init:idle"

// GuestRoot says how to build a root on the host's own kernel.
type GuestRoot struct {
	Version int `json:"version"`
	// Stage is any folder, to mount over while the root is built.
	Stage   string `json:"stage"`
	Scratch int64  `json:"scratch"`
	// Links are symbolic links to make, by path.
	Links    map[string]string `json:"links,omitempty"`
	Layers   []GuestLayer      `json:"layers"`
	Listener int               `json:"listener"`
	// Disks are detached mounts of the writable disks.
	Disks []int `json:"disks,omitempty"`
	// A command joins its control groups by writing 0 to each of Cgroups.
	Cgroups []int `json:"cgroups,omitempty"`
	// OOM is a file with an oom_kill counter.
	OOM int `json:"oom,omitempty"`
	// Unless Persistent, weir-init ends when its standard input does.
	Persistent bool `json:"persistent,omitempty"`
}

// GuestLayer is a detached, read-only mount, and where the guest sees it.
type GuestLayer struct {
	Mount  int    `json:"mount"`
	Target string `json:"target"`
	Dir    bool   `json:"dir,omitempty"`
	// Image marks a part of the image, to which changes go to scratch space.
	// Such layers come first. All others are read-only.
	Image bool `json:"image,omitempty"`
	// Hidden are folders of the guest, within the layer, that are to look empty.
	Hidden []string `json:"hidden,omitempty"`
}

// GuestView is what a workload sees of its own confinement.
type GuestView struct {
	UID int `json:"uid"`
	// Status holds the lines of /proc/self/status by name.
	Status map[string]string `json:"status"`
	// Namespaces holds the links in /proc/self/ns by name.
	Namespaces map[string]string `json:"namespaces"`
	BootID     string            `json:"boot_id"`
	// Init is the name of process 1.
	Init    string       `json:"init"`
	Mounts  []GuestMount `json:"mounts"`
	Sockets []string     `json:"sockets,omitempty"`
	Devices []string     `json:"devices,omitempty"`
	// Writable lists the kernel's settings that the workload could change.
	Writable []string `json:"writable,omitempty"`
	// Tokens lists an orchestrator's credentials that are in their usual places.
	Tokens     []string `json:"tokens,omitempty"`
	Interfaces []string `json:"interfaces,omitempty"`
}

// GuestMount is one mount in a GuestView.
type GuestMount struct {
	Path     string `json:"path"`
	Type     string `json:"type"`
	Writable bool   `json:"writable,omitempty"`
}
