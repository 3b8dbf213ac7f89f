package confine

import (
	"errors"
	"net"
	"os"
)

// GuestListener turns one of the bridge's TCP sockets into a listener, and
// closes f. Its connections send no keep-alive probes: a paused guest could not
// answer them, and one that is gone is unplugged.
func GuestListener(f *os.File) (net.Listener, error) {
	defer f.Close()
	l, err := net.FileListener(f)
	if err != nil {
		return nil, err
	}
	tcp, ok := l.(*net.TCPListener)
	if !ok {
		return nil, errors.Join(errors.New("the socket is not for TCP"), l.Close())
	}
	return noKeepAlive{tcp}, nil
}

type noKeepAlive struct{ *net.TCPListener }

func (l noKeepAlive) Accept() (net.Conn, error) {
	conn, err := l.TCPListener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetKeepAlive(false) // fails only if the connection has ended
	}
	return conn, err
}
