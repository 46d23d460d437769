package catalog

// A stamp is made of row versions (xmin), which VACUUM and ANALYZE leave alone
// and which also give away a change that has since been undone. OIDs are cast
// to int8 because JSON would otherwise quote them.

const serverSQL = `select pg_current_snapshot(), current_database(), current_setting('server_version_num'), pg_is_in_recovery(),
	(extract(epoch from pg_postmaster_start_time()) * 1e6)::int8, (extract(epoch from pg_conf_load_time()) * 1e6)::int8,
	(pg_control_system()).system_identifier,
	case when pg_is_in_recovery() then upper(lpad(to_hex((pg_control_checkpoint()).timeline_id), 8, '0'))
		else left(pg_walfile_name(pg_current_wal_lsn()), 8) end,
	(select count(*) from pg_auth_members) + (select count(*) from pg_policy),
	case when current_setting('server_version_num')::int < 150000 then 0 -- where reading a counter waits for the collector
		else pg_stat_get_tuples_deleted('pg_auth_members'::regclass) + pg_stat_get_tuples_deleted('pg_policy'::regclass) end,
	exists (select from pg_event_trigger where evtenabled <> 'D' and evtevent = 'login')`

// sharedStampSQL covers what any answer may depend on. Only a superuser can see the row versions of roles.
const sharedStampSQL = `select hashtextextended(concat_ws(' ',
	array(select (oid, rolname, rolsuper, rolinherit, rolcanlogin, rolbypassrls, rolvaliduntil) from pg_roles order by oid),
	array(select xmin from pg_auth_members order by roleid, member, grantor),
	array(select xmin from pg_db_role_setting where setdatabase in (0, d.oid) order by setdatabase, setrole),
	d.oid, d.xmin,
	array(select xmin from pg_namespace where not ` + temporarySchema + ` order by oid),
	array(select xmin from pg_operator where oid >= 16384 order by oid),
	array(select xmin from pg_cast where oid >= 16384 order by oid),
	array(select xmin from pg_collation where oid >= 16384 order by oid),
	array(select xmin from pg_extension order by oid),
	array(select xmin from pg_event_trigger order by oid),
	array(select xmin from pg_enum order by oid),
	array(select xmin from pg_ts_config order by oid),
	array(select xmin from pg_ts_dict order by oid),
	array(select xmin from pg_ts_config_map order by mapcfg, maptokentype, mapseqno)), 0)
	from pg_database d where datname = current_database()`

const temporarySchema = `(starts_with(nspname, 'pg_temp_') or starts_with(nspname, 'pg_toast_temp_'))`

const typedNameSQL = `select c.oid, nspname || '.' || relname
	from pg_class c join pg_namespace n on n.oid = relnamespace
	where relkind in ('r', 'p', 'v', 'm', 'f') and relpersistence <> 't'
		and lower($1::text collate "default") in (lower(relname::text collate "default"), lower((nspname || '.' || relname) collate "default"))
	order by $1 in (relname::text, nspname || '.' || relname) desc, nspname = 'public' desc
	fetch first row with ties`

// The shared stamp covers the globals.
var globalsSource = newSource("int", "", "0", `json_build_object(
	'Schemas', (select json_object_agg(nspname, oid::int8) from pg_namespace where not `+temporarySchema+`),
	'RoleSchemas', array(select nspname from pg_namespace join pg_roles on rolname = nspname),
	'EventTriggers', exists (select from pg_event_trigger where evtenabled <> 'D' and evtevent in ('ddl_command_start', 'ddl_command_end')),
	'Operators', (select json_agg(json_build_object('Name', oprname, 'Schema', oprnamespace::int8,
			'Left', oprleft::int8, 'Right', oprright::int8, 'Function', oprcode::oid::int8))
		from pg_operator where oid >= 16384 and oprcode <> 0),
	'Casts', (select json_agg(json_build_object('Source', castsource::int8, 'Target', casttarget::int8,
			'Function', castfunc::int8, 'Explicit', castcontext = 'e'))
		from pg_cast where oid >= 16384 and castfunc <> 0))`)

const (
	namedRelation = `(select oid::int8 from pg_class where relname = substr(k, strpos(k, '.') + 1)::name and relnamespace = split_part(k, '.', 1)::oid)`
	namedType     = `(select oid::int8 from pg_type where typname = substr(k, strpos(k, '.') + 1)::name and typnamespace = split_part(k, '.', 1)::oid)`
)

var nameSource = newSource("text", "",
	`concat(`+namedRelation+`, ' ', `+namedType+`)`,
	`json_build_object('Relation', `+namedRelation+`, 'Type', `+namedType+`)`)

const namedFunctions = `array(select p.oid::int8 from pg_proc p where proname = k
	and (p.oid < 16384 or (select not ` + temporarySchema + ` from pg_namespace n where n.oid = pronamespace)) order by 1)`

var overloadSource = newSource("name", "", namedFunctions, `to_json(`+namedFunctions+`)`)

var functionSource = newSource("oid", `left join lateral (select xmin, * from pg_proc where oid = k offset 0) p on true`, `p.xmin`,
	`case when p.oid is not null then json_build_object(
	'OID', p.oid::int8, 'SchemaOID', pronamespace::int8, 'Name', proname,
	'Schema', (select nspname from pg_namespace where oid = pronamespace),
	'Kind', prokind, 'Volatility', provolatile, 'Library', probin,
	'Language', (select lanname from pg_language where oid = prolang),
	'Arguments', proargtypes::oid[]::int8[], 'Optional', pronargdefaults, 'Variadic', provariadic <> 0,
	'Result', prorettype::int8, 'ReturnsSet', proretset, 'SecurityDefiner', prosecdef, 'Config', proconfig,
	'ArgumentDefaults', proargdefaults::text, 'Source', prosrc, 'Body', prosqlbody::text,
	'Parameters', (select json_agg(json_build_object('Name', name, 'Mode', mode, 'Type', type::int8))
		from unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes) a(type, name, mode)),
	'Steps', (select array_remove(array[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn, aggdeserialfn,
			aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]::int8[], 0)
		from pg_aggregate where aggfnoid = p.oid)) end`)

var typeSource = newSource("oid", `left join lateral (select xmin, * from pg_type where oid = k offset 0) t on true`,
	`concat(t.xmin,
	case when typtype = 'd' then array(select xmin from pg_constraint where contypid = k order by oid) end,
	case when typtype = 'c' then array(select xmin from pg_attribute where attrelid = typrelid and attnum > 0 order by attnum) end)`,
	`case when t.oid is not null then json_build_object(
	'OID', t.oid::int8, 'Name', typname, 'Category', typcategory, 'Array', typarray::int8, 'Default', typdefaultbin::text,
	'Parts', array_remove(array[typbasetype, typelem]
		|| array(select rngsubtype from pg_range where k in (rngtypid, rngmultitypid))
		|| array(select atttypid from pg_attribute where attrelid = typrelid and attnum > 0), 0)::int8[],
	'Checks', array(select conbin::text from pg_constraint where contypid = k and conbin is not null)) end`)

// A change to a default shows in pg_attribute, to a check in pg_class, to a foreign key in
// pg_trigger, and a new parent in pg_attribute. REFRESH always writes the row in pg_class.
const relationStamp = `concat_ws(' ', hashtextextended(concat_ws(' ',
	relname, relnamespace, relowner, relacl, relkind, relpersistence, relchecks, relrowsecurity, relforcerowsecurity,
	relreplident, reloptions, case when relkind = 'm' then c.xmin end,
	array(select xmin from pg_attribute where attrelid = k and attnum > 0 order by attnum),
	array(select xmin from pg_index where indrelid = k order by indexrelid),
	case when relchecks > 0 then array(select xmin from pg_constraint where conrelid = k order by contypid, conname) end,
	case when relhastriggers then nullif(array(select xmin from pg_trigger where tgrelid = k order by tgname), '{}') end,
	case when relhasrules then nullif(array(select xmin from pg_rewrite where ev_class = k order by rulename), '{}') end,
	case when relrowsecurity then array(select xmin from pg_policy where polrelid = k order by polname) end,
	case when relhassubclass then nullif(array(select xmin from pg_inherits where inhparent = k order by inhrelid), '{}') end), 0),
	relfilenode, c.xmin)`

// columnNames is the SQL for the names of a relation's columns by number, with "" for an expression.
func columnNames(relation, numbers string) string {
	return `array(select coalesce((select attname::text from pg_attribute where attrelid = ` + relation + ` and attnum = number), '')
		from unnest(` + numbers + `) number)`
}

const descendants = `array(with recursive down(oid) as (select inhrelid from pg_inherits where inhparent = k
	union select inhrelid from pg_inherits join down on inhparent = down.oid) select oid::int8 from down)`

var relationSource = newSource("oid", `left join lateral (select xmin, * from pg_class where oid = k offset 0) c on true`, relationStamp,
	`case when c.oid is not null then json_build_object(
	'OID', c.oid::int8, 'Name', relname, 'Schema', (select nspname from pg_namespace where oid = relnamespace),
	'Kind', relkind, 'RowType', reltype::int8, 'Temporary', relpersistence = 't',
	'Fed', relkind in ('r', 'p') and relpersistence = 'p',
	'RowSecurity', relrowsecurity, 'FullIdentity', relreplident = 'f',
	'MixedIdentity', exists (select from pg_inherits where inhparent = k) and (relkind <> 'p' or relreplident = 'i'
		or exists (select from pg_class d where d.oid = any (`+descendants+`::oid[]) and d.relreplident <> c.relreplident)),
	'Columns', (select json_agg(json_build_object('Name', attname, 'Type', atttypid::int8,
			'Identity', attidentity <> '', 'Generated', attgenerated <> '', 'Virtual', attgenerated = 'v',
			'Default', (select adbin::text from pg_attrdef where adrelid = k and adnum = attnum),
			'Bytewise', getdatabaseencoding() = 'UTF8' and (select collisdeterministic from pg_collation where oid = attcollation))
			order by attnum)
		from pg_attribute where attrelid = k and attnum > 0 and not attisdropped),
	'Indexes', (select json_agg(json_build_object('Name', (select relname from pg_class where oid = indexrelid),
			'Columns', `+columnNames("k", "(indkey::int2[])[0:indnkeyatts - 1]")+`,
			'Unique', indisunique and indimmediate and indpred is null, 'Primary', indisprimary,
			'Identity', indimmediate and case relreplident when 'd' then indisprimary when 'i' then indisreplident end,
			'Loose', indisunique and (16384 <= any (indclass::oid[])
				or exists (select from pg_collation where oid = any (indcollation::oid[]) and not collisdeterministic))))
		from pg_index where indrelid = k and indisvalid),
	'Ancestors', array(with recursive up(oid) as (select inhparent from pg_inherits where inhrelid = k
		union select inhparent from pg_inherits join up on inhrelid = up.oid) select oid::int8 from up),
	'Descendants', `+descendants+`,
	'PartitionKey', (select `+columnNames("k", "partattrs::int2[]")+` from pg_partitioned_table where partrelid = k),
	'Constraints', array_remove(array(select conbin::text from pg_constraint where conrelid = k
		union all select unnest(array[indexprs::text, indpred::text]) from pg_index where indrelid = k
		union all select partexprs::text from pg_partitioned_table where partrelid = k), null),
	'Referrers', (select json_agg(json_build_object('OID', oid::int8, 'Table', conrelid::int8,
			'Columns', `+columnNames("conrelid", "conkey")+`, 'Referenced', `+columnNames("confrelid", "confkey")+`,
			'OnDelete', confdeltype, 'OnUpdate', confupdtype))
		from pg_constraint where oid = any (array(select tgconstraint from pg_trigger where tgrelid = k)) and confrelid = k),
	'Triggers', (select json_agg(json_build_object('Events', tgtype & 60, 'BeforeRow', tgtype & 3 = 3,
			'Function', tgfoid::int8, 'When', tgqual::text, 'FirstArgument', split_part(encode(tgargs, 'escape'), '\000', 1)))
		from pg_trigger where tgrelid = k and not (tgisinternal and tgfoid < 16384)),
	'Rules', (select json_agg(json_build_object('When', ev_qual::text, 'Action', ev_action::text,
			'Event', case ev_type when '1' then 64 when '2' then 16 when '3' then 4 else 8 end))
		from pg_rewrite where ev_class = k and relkind <> 'm'),
	'Policies', (select json_agg(json_build_object('Reads', polcmd in ('r', '*'), 'Using', polqual::text, 'Check', polwithcheck::text))
		from pg_policy where polrelid = k and relrowsecurity)) end`)
