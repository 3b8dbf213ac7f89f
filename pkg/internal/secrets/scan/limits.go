package scan

import (
	"time"

	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

const (
	// MinHeld is the length of the shortest held secret that is looked for.
	// Shorter ones would turn up in ordinary traffic by chance.
	MinHeld = 6

	// maxMatch is the most of one secret that is compared.
	maxMatch = 2048
	// maxToken is the most of one that is located.
	maxToken = 1 << 20
	// maxColour is the longest terminal control sequence.
	maxColour = 64
	// maxDepth is how many encodings may lie on top of each other.
	maxDepth = 6
	// maxLayers is how many compressions and framings may.
	maxLayers = coding.MaxLayers
	// maxFindings is how many distinct secrets of one kind a body reports.
	maxFindings = 8

	// reach is the most of a stream that waits for what follows.
	reach = 16 << 10
	// lookBack is how far before a secret its signs may stand. Twice as much of
	// a stream is read again with the next piece.
	lookBack  = 256
	chunkSize = 64 << 10
	// maxUncleared is the most compressed input that may wait for its output.
	maxUncleared = 8 << 20

	// A body may expand to freeExpansion plus maxRatio times its size.
	freeExpansion = 32 << 20
	maxRatio      = 200
	// maxWindow is the largest xz dictionary.
	maxWindow = coding.MaxWindow

	// Verifying may take freeEffort steps, plus maxEffort for each byte.
	freeEffort = 1 << 20
	maxEffort  = 8

	// maxWholeReply is the size up to which a compressed reply is checked
	// before it is passed on, and maxMessage the same for a gRPC message.
	maxWholeReply = 4 << 20
	maxMessage    = 32 << 20
	// maxGather is how long a compressed reply of known length may take to
	// arrive whole.
	maxGather = time.Second
	// patience is how long a reply may pause before it counts as a stream.
	patience = 100 * time.Millisecond
)
