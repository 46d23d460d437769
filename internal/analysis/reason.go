package analysis

// The reasons why a statement's answer is not cached.
const (
	ReasonNotARead      = "not a read"
	ReasonMultiple      = "multiple statements"
	ReasonUnparsed      = "unparsed"
	ReasonSyntax        = "unsupported syntax"
	ReasonWrite         = "write"
	ReasonLocking       = "row locks"
	ReasonNoTables      = "no tables"
	ReasonClock         = "clock"
	ReasonVolatile      = "volatile function"
	ReasonFunction      = "unknown function"
	ReasonSetting       = "setting"
	ReasonUnknownName   = "unknown name"
	ReasonSystemCatalog = "system catalog"
	ReasonSystemColumn  = "system column"
	ReasonTemporary     = "temporary object"
	ReasonSequence      = "sequence"
	ReasonForeignTable  = "foreign table"
	ReasonSample        = "tablesample"
	ReasonRowSecurity   = "row security"
	ReasonParameterType = "parameter type"
)
