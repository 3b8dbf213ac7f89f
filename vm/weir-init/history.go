package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sort"

	"github.com/weirproject/weir/pkg/api"
)

// smallChunk is the size up to which writes to one stream are kept in one piece.
const smallChunk = 4 << 10

var (
	// screenModes are what a full-screen program switches once, at its start: cursor
	// keys, the cursor, the mouse, focus reports, the other screen and bracketed paste.
	screenModes = regexp.MustCompile(`\x1b\[\?(1|25|100[02346]|1049|2004)([hl])`)
	// screenQueries are what a terminal answers. Replayed, the answers would be typed into the command.
	screenQueries = regexp.MustCompile(`\x1b(\[[>=?]?[0-9;]*[cn]|\[\?u|\[>0?q|\[\??[0-9]+\$p|\[1[468]t|\][0-9;]+;\?(\a|\x1b\\))`)
)

// chunk is a piece of output that begins at an offset. Its bytes never change, so readers share them.
type chunk struct {
	frame
	at uint64
}

func (c chunk) cost() int { return api.FrameCost(c.payload[:cap(c.payload)]) }

// history is the end of a command's output.
type history struct {
	chunks []chunk
	// end counts all the bytes that were ever added, and cost the memory that is kept.
	end  uint64
	cost int
	// modes holds the screenModes as the output that was cut left them. It is nil without a terminal.
	modes map[string]string
}

func (h *history) add(kind api.FrameKind, data []byte) {
	next := chunk{frame{kind, data}, h.end}
	if n := len(h.chunks) - 1; n >= 0 && h.chunks[n].kind == kind && len(h.chunks[n].payload)+len(data) <= smallChunk {
		next, h.chunks = h.chunks[n], h.chunks[:n]
		h.cost -= next.cost()
		next.payload = append(next.payload, data...)
	}
	h.chunks = append(h.chunks, next)
	h.end, h.cost = h.end+uint64(len(data)), h.cost+next.cost()
}

// cut drops the oldest chunk.
func (h *history) cut() {
	if h.modes != nil {
		for _, m := range screenModes.FindAllSubmatch(h.chunks[0].payload, -1) {
			h.modes[string(m[1])] = string(m[2])
		}
	}
	h.cost -= h.chunks[0].cost()
	if h.chunks[0], h.chunks = (chunk{}), h.chunks[1:]; len(h.chunks) == 0 {
		h.chunks = nil
	}
}

// from returns the first piece that is kept at or after an offset. It is empty if there is none.
func (h *history) from(offset uint64) chunk {
	i := sort.Search(len(h.chunks), func(i int) bool { return h.chunks[i].at+uint64(len(h.chunks[i].payload)) > offset })
	if i == len(h.chunks) {
		return chunk{at: max(offset, h.end)}
	}
	c := h.chunks[i]
	if c.at < offset {
		c.payload, c.at = c.payload[offset-c.at:], offset
	}
	return c
}

// restoreModes returns what puts a terminal into the modes that the kept output begins in.
func (h *history) restoreModes() (text []byte) {
	for _, mode := range slices.Sorted(maps.Keys(h.modes)) {
		text = fmt.Appendf(text, "\x1b[?%s%s", mode, h.modes[mode])
	}
	return text
}
