package initclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// Export returns the guest's root as a tar stream, which ends with io.EOF only
// if the guest says that it is whole.
func (c *Client) Export(ctx context.Context) (io.ReadCloser, error) {
	stream, err := c.Exec(ctx, api.GuestCommand{Args: []string{api.GuestExport}, User: "0:0", Dir: "/"})
	if err != nil {
		return nil, err
	}
	r, w := io.Pipe()
	go func() {
		defer stream.Close()
		var complaint []byte
		exit, err := stream.Relay(ctx, func(kind api.FrameKind, payload []byte) (err error) {
			if kind == api.FrameStdout {
				_, err = w.Write(payload)
			} else if kind == api.FrameStderr && len(complaint) < maxErrorText {
				complaint = append(complaint, payload...)
			}
			return err
		})
		switch {
		case err != nil:
		case exit.Code == 127:
			err = errors.New("its weir-init is from before images could be committed")
		case exit.Code != 0:
			err = fmt.Errorf("reading its files ended with status %d: %s", exit.Code, Printable(strings.TrimSpace(string(complaint)), maxErrorText))
		}
		w.CloseWithError(err)
	}()
	return export{r, stream}, nil
}

type export struct {
	*io.PipeReader
	stream *Stream
}

func (e export) Close() error {
	e.stream.Close()
	return e.PipeReader.Close()
}
