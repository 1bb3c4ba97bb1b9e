//go:build !linux

package gateway

import "net"

func newSocket(c net.Conn) net.Conn { return c }

// spliceable returns nil, since only Linux can splice.
func spliceable(net.Conn) *net.TCPConn { return nil }
