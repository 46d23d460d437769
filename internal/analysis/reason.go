package analysis

// The reasons why a statement's answer is not cached.
const (
	ReasonNotARead      = "not_a_read"
	ReasonMultiple      = "multiple_statements"
	ReasonUnparsed      = "unparsed"
	ReasonSyntax        = "unsupported_syntax"
	ReasonWrite         = "write"
	ReasonLocking       = "row_locks"
	ReasonNoTables      = "no_tables"
	ReasonClock         = "clock"
	ReasonVolatile      = "volatile_function"
	ReasonFunction      = "unknown_function"
	ReasonSetting       = "setting"
	ReasonUnknownName   = "unknown_name"
	ReasonSystemCatalog = "system_catalog"
	ReasonSystemColumn  = "system_column"
	ReasonTemporary     = "temporary_object"
	ReasonSequence      = "sequence"
	ReasonForeignTable  = "foreign_table"
	ReasonSample        = "tablesample"
	ReasonRowSecurity   = "row_security"
	ReasonParameterType = "parameter_type"
)
