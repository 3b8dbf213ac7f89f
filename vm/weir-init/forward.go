package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// connectTimeout bounds the wait for a server whose backlog is full.
const connectTimeout = 10 * time.Second

// ownAddresses are all that a forwarded connection can reach. The host names only a port.
func ownAddresses(yield func(netip.Addr) bool) {
	// The last is what /etc/hosts gives for the guest's name.
	for _, text := range []string{"127.0.0.1", "::1", "127.0.1.1"} {
		if !yield(netip.MustParseAddr(text)) {
			return
		}
	}
	link, err := net.InterfaceByName(interfaceName)
	if err != nil {
		return
	}
	addresses, _ := link.Addrs() // without them, only the loopback is tried
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && !yield(prefix.Addr()) {
			return
		}
	}
}

func dialSelf(port uint16) (*net.TCPConn, error) {
	for addr := range ownAddresses {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(addr, port).String(), connectTimeout)
		if err == nil {
			return conn.(*net.TCPConn), nil
		}
		// A guest's kernel may lack IPv6, which fails in several ways.
		if addr.Is4() && !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("nothing listens on port %d", port)
}

func (g *guest) forward(conn io.ReadWriteCloser, req api.GuestRequest) error {
	server, err := dialSelf(req.Order.Port)
	if err != nil {
		return err
	}
	defer server.Close()
	_ = reply(conn, api.GuestReply{}, nil)

	// sent yields how the client's half ended.
	sent, left := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(left)
		err := toServer(server, conn)
		sent <- err
		<-hostLeft(conn)
		if err != nil {
			_ = server.SetLinger(0) // a reset, so that half a request is not taken for a whole one
		}
		_ = server.Close()
	}()
	if err = fromServer(conn, server); err == nil {
		err = <-sent
	}
	if err == nil {
		_ = api.WriteMessage(conn, api.FrameExit, api.GuestExit{})
	} else {
		_ = reply(conn, api.GuestReply{}, err)
	}
	<-left
	return nil
}

func toServer(server *net.TCPConn, host io.Reader) error {
	for {
		_, data, err := api.ReadFrame(host, api.MaxFrame)
		if err != nil {
			return err
		}
		if len(data) == 0 {
			_ = server.CloseWrite() // if the server has gone, reading from it says so
			return nil
		}
		if _, err := server.Write(data); err != nil {
			return err
		}
	}
}

func fromServer(host io.Writer, server io.Reader) error {
	// Half a frame, since each open connection holds one of these in the guest's memory.
	for buf := make([]byte, api.MaxFrame/2); ; {
		n, err := server.Read(buf)
		if err != nil && err != io.EOF {
			return err
		}
		if err := api.WriteFrame(host, api.FrameStdout, buf[:n]); err != nil || n == 0 {
			return err
		}
	}
}
