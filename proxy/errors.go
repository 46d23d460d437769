package proxy

import (
	"errors"

	"github.com/pgmemo/pgmemo/wire"
)

// The SQLSTATEs that pgmemo raises itself.
const (
	codeConnectionFailure   = "08006"
	codeProtocolViolation   = "08P01"
	codeFeatureNotSupported = "0A000"
	codeSerialization       = "40001"
	codeSyntaxError         = "42601"
	codeTooManyConnections  = "53300"
	codeLimitExceeded       = "54000"
	codeQueryCanceled       = "57014"
	codeAdminShutdown       = "57P01"
	codeCannotConnectNow    = "57P03"
	codeInternalError       = "XX000"
)

// classInvalidAuthorization starts the SQLSTATEs of a refused password or role.
const classInvalidAuthorization = "28"

// These errors end the handling of one message, and the session goes on.
var (
	// errSkipped says that an earlier message of the batch failed, so this one is dropped.
	errSkipped = errors.New("skipped until Sync")
	// errRefused says that the client has been sent an error for this message.
	errRefused = errors.New("refused")
)

// errEnded says that the session is over.
var errEnded = errors.New("session ended")

func errorMessage(code, message string) wire.Message {
	return wire.Report{Severity: "ERROR", Code: code, Message: message}.Append(nil, wire.ErrorResponse)
}

var (
	cancelledByUser    = errorMessage(codeQueryCanceled, "canceling statement due to user request")
	cancelledByTimeout = errorMessage(codeQueryCanceled, "canceling statement due to statement timeout")
	resultTypeChanged  = wire.Report{
		Severity: "ERROR", Code: codeFeatureNotSupported,
		Message: "cached plan must not change result type", Routine: "RevalidateCachedQuery",
	}.Append(nil, wire.ErrorResponse)
)
