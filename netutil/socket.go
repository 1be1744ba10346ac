package netutil

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const maxDumpAttempts = 10

// A socket is a blocking netlink socket that reuses the buffer for its replies.
// vishvananda/netlink's allocates 64 KiB and arms the poller for each reply, which adds 7% to an ADD.
type socket struct{ fd int }

type receiveBuffer [64 << 10]byte

// All sockets share the buffers, since the agent opens some for a single question each second.
var receiveBuffers = sync.Pool{New: func() any { return new(receiveBuffer) }}

type part = nl.NetlinkRequestData

func dial(protocol int) (*socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	// Ask for error messages, and for dumps filtered in the kernel. Old kernels lack these options, and work without them.
	for _, option := range []int{unix.NETLINK_CAP_ACK, unix.NETLINK_EXT_ACK, unix.NETLINK_GET_STRICT_CHK} {
		_ = unix.SetsockoptInt(fd, unix.SOL_NETLINK, option, 1)
	}
	return &socket{fd: fd}, nil
}

func (s *socket) close() { _ = unix.Close(s.fd) }

// exchange sends a request and hands each reply's payload to visit, which must
// not keep it. An incomplete dump ends in nl.ErrDumpInterrupted.
func (s *socket) exchange(kind, flags int, visit func([]byte) error, parts ...part) error {
	request := nl.NewNetlinkRequest(kind, flags)
	request.Data = parts
	if err := unix.Sendto(s.fd, request.Serialize(), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	buffer := receiveBuffers.Get().(*receiveBuffer)
	defer receiveBuffers.Put(buffer)
	var failure error
	for {
		messages, err := s.receive(buffer[:])
		if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Seq != request.Seq {
				continue
			}
			if m.Header.Flags&unix.NLM_F_DUMP_INTR != 0 && failure == nil {
				failure = nl.ErrDumpInterrupted
			}
			if m.Header.Type == unix.NLMSG_ERROR || m.Header.Type == unix.NLMSG_DONE {
				return errors.Join(replyError(m), failure)
			}
			if err := visit(m.Data); err != nil {
				failure = err
			}
			if m.Header.Flags&unix.NLM_F_MULTI == 0 {
				return failure
			}
		}
	}
}

func (s *socket) receive(buffer []byte) ([]syscall.NetlinkMessage, error) {
	for {
		n, _, err := unix.Recvfrom(s.fd, buffer, 0)
		if err == nil {
			return syscall.ParseNetlinkMessage(buffer[:n])
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

// replyError returns the errno in a request's last reply, with the kernel's reason if it gave one.
func replyError(m syscall.NetlinkMessage) error {
	const errnoSize = 4
	if len(m.Data) < errnoSize || binary.NativeEndian.Uint32(m.Data) == 0 {
		return nil
	}
	errno := unix.Errno(-int32(binary.NativeEndian.Uint32(m.Data)))
	if m.Header.Type == unix.NLMSG_ERROR && m.Header.Flags&unix.NLM_F_CAPPED != 0 {
		if reason := attribute(m.Data[errnoSize+unix.SizeofNlMsghdr:], unix.NLMSGERR_ATTR_MSG); reason != nil {
			return fmt.Errorf("%w (%s)", errno, unix.ByteSliceToString(reason))
		}
	}
	return errno
}

func (ns *Namespace) query(kind, flags int, visit func([]byte) error, parts ...part) error {
	if ns.socket == nil {
		err := ns.Do(func() (err error) {
			ns.socket, err = dial(unix.NETLINK_ROUTE)
			return err
		})
		if err != nil {
			return err
		}
	}
	return ns.socket.exchange(kind, flags, visit, parts...)
}

func (ns *Namespace) change(kind, flags int, parts ...part) error {
	return ns.query(kind, flags|unix.NLM_F_ACK, ignore, parts...)
}

func ignore([]byte) error { return nil }

// retryDump repeats a dump that concurrent changes interrupt. On a busy node
// no attempt may complete, and the result is then the union of all attempts.
func retryDump[T any, K comparable](key func(T) K, dump func(found func(T)) error) ([]T, error) {
	var items []T
	for attempt := range maxDumpAttempts {
		err := dump(func(item T) { items = append(items, item) })
		if attempt > 0 {
			items = latestOfEach(items, key)
		}
		if !errors.Is(err, nl.ErrDumpInterrupted) {
			return items, err
		}
	}
	return items, nil
}

// latestOfEach keeps the place of the first item that has a key, and the value of the last.
func latestOfEach[T any, K comparable](items []T, key func(T) K) []T {
	kept, position := items[:0], map[K]int{}
	for _, item := range items {
		if i, seen := position[key(item)]; seen {
			kept[i] = item
		} else {
			position[key(item)], kept = len(kept), append(kept, item)
		}
	}
	return kept
}
