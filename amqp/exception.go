package amqp

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// A replyCode says why a channel or a connection is closed, or a message returned.
type replyCode uint16

const (
	noRoute            replyCode = 312
	connectionForced   replyCode = 320
	accessRefused      replyCode = 403
	notFound           replyCode = 404
	resourceLocked     replyCode = 405
	preconditionFailed replyCode = 406
	frameError         replyCode = 501
	syntaxError        replyCode = 502
	commandInvalid     replyCode = 503
	channelError       replyCode = 504
	unexpectedFrame    replyCode = 505
	resourceError      replyCode = 506
	notAllowed         replyCode = 530
	notImplemented     replyCode = 540
)

var replyNames = map[replyCode]string{
	noRoute: "NO_ROUTE", connectionForced: "CONNECTION_FORCED", accessRefused: "ACCESS_REFUSED", notFound: "NOT_FOUND",
	resourceLocked: "RESOURCE_LOCKED", preconditionFailed: "PRECONDITION_FAILED", frameError: "FRAME_ERROR",
	syntaxError: "SYNTAX_ERROR", commandInvalid: "COMMAND_INVALID", channelError: "CHANNEL_ERROR",
	unexpectedFrame: "UNEXPECTED_FRAME", resourceError: "RESOURCE_ERROR", notAllowed: "NOT_ALLOWED", notImplemented: "NOT_IMPLEMENTED",
}

// An exception is an error in AMQP's terms.
type exception struct {
	code   replyCode
	text   string
	method codec.Method // the one that caused it, or 0
}

func raise(code replyCode, format string, a ...any) *exception {
	return &exception{code: code, text: fmt.Sprintf(format, a...)}
}

func (e *exception) Error() string { return replyNames[e.code] + " - " + e.text }

// endsOnlyChannel reports whether the connection's other channels go on.
func (e *exception) endsOnlyChannel() bool {
	return e.code >= accessRefused && e.code <= preconditionFailed
}

// exceptionOf returns the exception for an error that a method, which may be 0, has met.
func exceptionOf(err error, m codec.Method) *exception {
	if e, ok := errors.AsType[*exception](err); ok {
		if e.method == 0 {
			return &exception{e.code, e.text, m}
		}
		return e
	}
	return &exception{codeOf(err), strings.TrimPrefix(err.Error(), core.ErrNotFound.Error()+": "), m}
}

func codeOf(err error) replyCode {
	switch {
	case errors.Is(err, codec.ErrMalformed):
		return frameError
	case errors.Is(err, codec.ErrUnknownMethod):
		return notImplemented
	case errors.Is(err, core.ErrDenied):
		return accessRefused
	case errors.Is(err, core.ErrNotFound):
		return notFound
	case errors.Is(err, core.ErrLocked):
		return resourceLocked
	case errors.Is(err, core.ErrInvalid), errors.Is(err, core.ErrTooLarge), errors.Is(err, core.ErrFull):
		return preconditionFailed
	case errors.Is(err, core.ErrSlow):
		return resourceError
	}
	return connectionForced
}

// frame returns the close method of a channel, or of the connection for channel 0.
func (e *exception) frame(channel uint16) []byte {
	m := codec.ChannelClose
	if channel == 0 {
		m = codec.ConnectionClose
	}
	return new(codec.Writer).Method(channel, m).Short(uint16(e.code)).ShortString(shortText(e.Error())).Long(uint32(e.method)).End()
}

// shortText cuts a text to what a short string holds, and keeps it UTF-8.
func shortText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), math.MaxUint8)], "")
}
