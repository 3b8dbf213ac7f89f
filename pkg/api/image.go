package api

import "time"

// NoImage begins the error of a sandbox whose image is not on the host.
const NoImage = "there is no image"

// MaxLeftOut is how many files a commit's result names.
const MaxLeftOut = 100

// Image describes a root that sandboxes can start from.
type Image struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Source is a registry's reference, a path, or the id of a sandbox.
	Source  string    `json:"source"`
	Size    int64     `json:"size"`
	Created time.Time `json:"created"`
	// Owner is left out for the operator's images.
	Owner string `json:"owner,omitempty"`
	// Labels are given to each sandbox that starts from the image.
	Labels []string `json:"labels,omitempty"`

	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
}

// PullSpec asks for an image from a registry.
type PullSpec struct {
	Reference string `json:"reference"`
	// Name defaults to Reference.
	Name      string `json:"name,omitempty"`
	PlainHTTP bool   `json:"plain_http,omitempty"`
}

// ImageProgress is one line of the reply to a pull or a commit. The last line has Image or Error.
type ImageProgress struct {
	// Done and Total are in bytes. Total is left out when it is not known.
	Done  int64  `json:"done,omitempty"`
	Total int64  `json:"total,omitempty"`
	Image *Image `json:"image,omitempty"`
	// LeftOut names up to MaxLeftOut of the LeftOutCount files that a commit
	// did not take, because they held a placeholder.
	LeftOut      []string `json:"left_out,omitempty"`
	LeftOutCount int      `json:"left_out_count,omitempty"`
	Error        *Error   `json:"error,omitempty"`
}
