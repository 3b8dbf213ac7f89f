package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

func init() { register(groupSandboxes, newForward) }

// sandboxCheck is how often `weir forward` asks whether its sandbox is still there.
const sandboxCheck = 2 * time.Second

// portPair is a port here, where zero means any, and one in the guest.
type portPair struct{ local, guest uint16 }

func parsePorts(text string) (portPair, error) {
	here, there, both := strings.Cut(text, ":")
	if !both {
		there = here
	}
	local, localErr := strconv.ParseUint(here, 10, 16)
	guest, guestErr := strconv.ParseUint(there, 10, 16)
	if localErr != nil || guestErr != nil || guest == 0 {
		return portPair{}, usagef("%q is not PORT or LOCAL:PORT, such as 8080:3000; both ends are always the machines themselves", text)
	}
	return portPair{uint16(local), uint16(guest)}, nil
}

func newForward() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward ID {[LOCAL:]PORT... | --stdio PORT}",
		Short: "Reach a sandbox's TCP ports from this machine's loopback",
		Long: `Listen on 127.0.0.1, and connect each client to a port of the sandbox itself, until
interrupted. LOCAL is the same as PORT unless it is given, and 0 picks a free one.`,
		Example: "  weir forward web 8080:3000\n  ssh -o ProxyCommand='weir forward %h --stdio 2222' web",
		Args:    atLeast("ID", "PORT"),
	}
	stdio := cmd.Flags().Bool("stdio", false, "make one connection, on standard input and output")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if *stdio && (len(args) > 2 || strings.Contains(args[1], ":")) {
			return usagef("--stdio takes one port, which is the sandbox's")
		}
		var ports []portPair
		for _, text := range args[1:] {
			pair, err := parsePorts(text)
			if err != nil {
				return err
			}
			ports = append(ports, pair)
		}
		sb, err := c.Sandbox(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *stdio {
			return forwardStdio(cmd.Context(), c, sb.ID, ports[0].guest)
		}
		return forwardPorts(cmd, c, sb.ID, ports)
	})
	return cmd
}

// duplex is a connection whose halves can end apart.
type duplex interface {
	net.Conn
	CloseWrite() error
	SetLinger(int) error
}

func forwardStdio(ctx context.Context, c *client.Client, id string, port uint16) error {
	conn, err := c.Forward(ctx, id, port)
	if err != nil {
		return err
	}
	defer conn.Close()
	sent := make(chan error, 1)
	go func() { sent <- copyHalf(conn.(duplex), os.Stdin) }()
	if _, err := io.Copy(os.Stdout, conn); err != nil || term.IsTerminal(syscall.Stdin) {
		return err
	}
	// The server has said all, and may still be listening.
	return errors.Join(os.Stdout.Close(), <-sent)
}

func copyHalf(to duplex, from io.Reader) error {
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	return to.CloseWrite()
}

func forwardPorts(cmd *cobra.Command, c *client.Client, id string, ports []portPair) error {
	signals, stop := catchSignals()
	defer stop()
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	var lines strings.Builder
	for _, pair := range ports {
		l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(pair.local)})
		if err != nil {
			return hint.With(err, "choose another port here, as in 8080:%d, or 0:%[1]d for any", pair.guest)
		}
		defer l.Close()
		fmt.Fprintf(&lines, "%s -> %s:%d\n", l.Addr(), id, pair.guest)
		go acceptForwards(ctx, l, func(local duplex) error { return forwardOne(ctx, c, id, pair.guest, local) })
	}
	fmt.Fprint(cmd.OutOrStdout(), lines.String())
	return interruptible(ctx, signals, func(ctx context.Context) error {
		for ctx.Err() == nil {
			// A daemon that is away is no reason to stop.
			_, err := c.Sandbox(ctx, id)
			if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusNotFound {
				return fmt.Errorf("sandbox %s has ended", id)
			} else if ok && refusal.Status < http.StatusInternalServerError {
				return err
			}
			select {
			case <-time.After(sandboxCheck):
			case <-ctx.Done():
			}
		}
		return nil
	})
}

func acceptForwards(ctx context.Context, l *net.TCPListener, serve func(duplex) error) {
	for {
		local, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			notice("%v", err)
			time.Sleep(time.Second) // for descriptors to come free
			continue
		}
		go func() {
			defer local.Close()
			if err := serve(local); err != nil {
				// A reset, so that half a reply is not taken for a whole one.
				_ = local.SetLinger(0)
				if _, routine := errors.AsType[*net.OpError](err); !routine && ctx.Err() == nil {
					notice("%s: %v", l.Addr(), err)
				}
			}
		}()
	}
}

func forwardOne(ctx context.Context, c *client.Client, id string, port uint16, local duplex) error {
	conn, err := c.Forward(ctx, id, port)
	if err != nil {
		return err
	}
	guest := conn.(duplex)
	defer guest.Close()
	sent := make(chan error, 1)
	go func() {
		err := copyHalf(guest, local)
		if sent <- err; err != nil {
			// What the server has answered already gets a moment to arrive.
			_ = guest.SetReadDeadline(time.Now().Add(time.Second))
		}
	}()
	if err = copyHalf(local, guest); err == nil {
		err = <-sent
	}
	if err != nil {
		_ = guest.SetLinger(0)
	}
	return err
}
