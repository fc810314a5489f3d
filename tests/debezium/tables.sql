-- The tables that Debezium and the publisher both read. `fill(n)` adds rows to the tables of types: it is called once
-- before the snapshot and once while streaming.
create type mood as enum ('new', 'on hold', 'a,b');
create type pair as (x int, y text);
create domain price as numeric(6,2);
create domain label as varchar(9);

create table numbers (
    id int primary key, b boolean, i2 smallint, i4 integer, i8 bigint, o oid, f4 real, f8 double precision,
    n numeric(9,2), whole numeric(5), wide numeric(50,10), free numeric, m money, d price,
    bit1 bit(1), bit10 bit(10), var7 varbit(7), var varbit);
create table texts (
    id int primary key, c char(4), v varchar(20), t text, ci citext, l label, raw bytea, j json, jb jsonb, x xml,
    u uuid, e mood, ip inet, net cidr, mac macaddr, mac8 macaddr8, h hstore, path ltree, words tsvector, p point,
    book isbn, r4 int4range, r8 int8range, rn numrange, rt tsrange, rz tstzrange, rd daterange);
create table times (
    id int primary key, d date, t time, t0 time(0), t3 time(3), t4 time(4), tz timetz, ts timestamp, ts0 timestamp(0),
    ts3 timestamp(3), ts4 timestamp(4), z timestamptz, z0 timestamptz(0), z3 timestamptz(3), i interval);
create table lists (
    id int primary key, b boolean[], i2 smallint[], i4 integer[], i8 bigint[], o oid[], f4 real[], f8 float8[],
    n numeric(9,2)[], free numeric[], c char(2)[], v varchar(9)[], t text[], raw bytea[], j json[], jb jsonb[], u uuid[],
    e mood[], ip inet[], d date[], tm time[], tz timetz[], ts timestamp[], ts3 timestamp(3)[], z timestamptz[],
    r4 int4range[], ci citext[]);
create table shapes (id int primary key, b box, s lseg, p path, g polygon, c circle, l line);
create table vectors (id int primary key, v vector, h halfvec, s sparsevec);
-- Types that Debezium does not know, and values that it cannot convert.
create table others (id int primary key, c pair, at pg_lsn, q tsquery, i interval[], m money[], nm name, ch "char");
create table extremes (
    id int primary key, n numeric(9,2), free numeric, f8 float8, f4 real, d date, t time, ts timestamp, ts3 timestamp(3),
    z timestamptz, grid int[]);

create function fill(n int) returns void language sql as $$
    insert into numbers values
        (n + 1, true, -32768, 2147483647, -9223372036854775808, 4294967295, 1.5, 0.1, 1234567.89, -128,
         -1234567890123456789012345678901234567890.0123456789, 1.2300, 1234567.89, 3.1, '1', '1000000001', '101', '000000001'),
        (n + 2, false, 0, 0, 0, 0, 1e10, 1.25e-7, 0, 128, 0.0000000001, 1000, -0.01, -9999.99, '0', '0000000000', '', '100000000'),
        (n + 3, null, 1, 1, 1, 1, 0.001, 12345678.5, -0.5, 0, 1, -0.000000120, 0, 0, null, null, null, null),
        (n + 4, null, null, null, null, null, -0.0, 100, null, null, null, 0.00, null, null, null, null, null, null);
    insert into texts values
        (n + 1, 'ab', 'größe', E'q"\\/\n\t\x1f\x7f😀', 'MiXed', 'tag', '\x00fbff41', '{"b": 1,  "a": [null]}', '{"b": 1, "a": "é"}',
         '<a>1</a>', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'on hold', '192.168.0.1/24', '10.0.0.0/8', '08:00:2b:01:02:03',
         '08:00:2b:01:02:03:04:05', 'k=>v,"a b"=>NULL,zeta=>"q\"",alpha=>1', 'top.leaf', 'fat:2 cat:3A', '(1.5,-2)',
         '978-0-393-04002-9', '[1,5)', '[1,)', '(1.5,2.5]', '[2024-01-01,2024-02-01)', '[2024-01-01 00:00+00,)', 'empty');
    insert into texts (id, c, v, t, raw, h, ip) values (n + 2, '', '', '', '', '', '::1');
    insert into times values
        (n + 1, '2024-02-03', '04:05:06.789012', '04:05:06', '04:05:06.789', '04:05:06.7891', '04:05:06.5+05:45',
         '2024-02-03 04:05:06.789012', '2024-02-03 04:05:06', '2024-02-03 04:05:06.789', '2024-02-03 04:05:06.7891',
         '2024-02-03 04:05:06.789012+02', '2024-02-03 04:05:06+02', '2024-02-03 04:05:06.7+02',
         '1 year 2 mons 3 days 04:05:06.78'),
        (n + 2, '1969-12-31', '00:00', '00:00', '23:59:59.999', '12:00', '23:00-03', '1969-12-31 23:59:59.9995',
         '1900-01-01', '1969-12-31 23:59:59.5', '1970-01-01', '1969-12-31 23:59:59+00', '2000-01-01 00:00+00',
         '2000-01-01 00:00+00', '-1 mons +3 days -00:00:00.000001'),
        (n + 3, null, null, null, null, null, null, null, null, null, null, null, null, null, '0');
    insert into lists values
        (n + 1, '{t,f,NULL}', '{1,NULL}', '{1,-2}', '{9223372036854775807}', '{7}', '{1.5}', '{0.1,NULL}', '{1.50,NULL}',
         '{1.50,100}', '{a}', '{x,y}', array['NULL', null, '', 'a,b', 'q"\'], array['\x00ff'::bytea],
         array['{"a":  1}'::json], array['{"a":1}'::jsonb], '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}', '{new,"on hold"}',
         '{10.0.0.1}', '{2024-02-03,NULL}', '{04:05:06.789}', '{04:05:06+02}', '{"2024-02-03 04:05:06.789012"}',
         '{"2024-02-03 04:05:06.789"}', '{"2024-02-03 04:05:06.5+02"}', array['[1,5)'::int4range], '{Ab}');
    insert into lists (id, i4, t) values (n + 2, '{}', '{}');
    insert into shapes values
        (n + 1, '(1,2),(0,0)', '[(0,0),(1,2.5)]', '[(0,0),(1,1),(2,0)]', '((0,0),(1,1),(2,0))', '<(1,2),3>', '{1,-1,0.5}'),
        (n + 2, null, null, '((0,0),(1,1),(2,0))', null, null, null);
    insert into vectors values
        (n + 1, '[1,-2.5,0.1]', '[1,0.5]', '{1:1.5,3:-2}/5'), (n + 2, null, null, '{}/3'),
        (n + 3, null, null, '{2:1,9:2,17:3,40:4,100:5}/1000'), (n + 4, null, null, '{7:1,8:2,21:3}/30');
    insert into others values (n + 1, (1, 'a b'), '16/B374D848', 'fat & cat', '{"1 mon"}', '{1.5}', 'nm', 'c');
    insert into extremes values
        (n + 1, 'NaN', 'NaN', 'NaN', 'NaN', 'infinity', '24:00', 'infinity', 'infinity', 'infinity', null),
        (n + 2, null, 'Infinity', '-Infinity', 'Infinity', '-infinity', null, '-infinity', '-infinity', '-infinity', null),
        (n + 3, null, '-Infinity', null, null, '0044-03-15 BC', null, '0044-03-15 12:00 BC', null, '0044-03-15 12:00+00 BC', null),
        (n + 4, null, null, null, null, '12000-01-01', null, '12000-01-01', null, '12000-01-01 00:00+00', '{{1,2},{3,4}}'),
        (n + 5, null, null, null, null, '1582-10-04', null, '0001-01-01', null, '1582-10-04 00:00+00', null);
$$;

create table defaults (
    id serial primary key, big bigserial, made int generated by default as identity, i2 smallint default 3,
    i int default -7, i8 bigint default 9000000000, sum int default 1 + 2, f4 real default 1.5, f8 float8 default -2.5,
    n numeric(9,2) default 1.5, free numeric default 2.50, b boolean default true, t text default 'it''s',
    v varchar(9) default 'open', c char(2) default 'x', fn text default md5('x'), nothing varchar(9) default null,
    j jsonb default '{}', u uuid default gen_random_uuid(), u2 uuid default 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11',
    e mood default 'new', d date default '2024-02-03', today date default current_date, tm time default '04:05',
    ts timestamp default now(), ts2 timestamp default current_timestamp, ts3 timestamp default '2024-02-03 04:05',
    z timestamptz default now(), z2 timestamptz default current_timestamp, z3 timestamptz default '2024-02-03 04:05+00',
    iv interval default '1 hour', raw bytea default '\x01', list int[] default '{}', bit1 bit(1) default '1',
    bits bit(4) default '0101', m money default 1, ip inet default '10.0.0.1', dom price default 1, x xml default '<a/>',
    utc timestamp default (now() at time zone 'utc'), word text default gen_random_uuid()::text,
    rounded numeric(9,2) default round(1.5), minus numeric(9,2) default -1, no boolean default false);
-- A delete of such a row carries none of these values, and none of them may be null.
create table required (
    id int primary key, b boolean not null, i2 smallint not null, i8 bigint not null, f4 real not null,
    f8 float8 not null, n numeric(9,2) not null, free numeric not null, m money not null, t text not null,
    given text not null default 'x', raw bytea not null, j jsonb not null, u uuid not null, e mood not null,
    d date not null, tm time not null, tz timetz not null, ts timestamp not null, z timestamptz not null,
    iv interval not null, list int[] not null, h hstore not null, bits bit(4) not null, p point not null,
    maybe text default 'y');
create table large (
    id int primary key, n int, t text, j jsonb, raw bytea, words text[], ints int[], longs bigint[], ids uuid[], h hstore);
alter table large alter t set storage external, alter j set storage external, alter raw set storage external,
    alter words set storage external, alter ints set storage external, alter longs set storage external,
    alter ids set storage external, alter h set storage external;

create table orders (id bigserial primary key, customer text not null, card text, note text, qty int, at timestamp);
alter table orders replica identity full;
create table lines (a int, b text, v int, primary key (b, a));
create table keyed (
    u uuid default gen_random_uuid(), n numeric(9,2), d date, z timestamptz, t text, raw bytea, f float8, v int,
    primary key (u, n, d, z, t, raw, f));
create table keyless (v int, t text);
alter table keyless replica identity full;
create table unique_only (v int, code text not null unique);
alter table unique_only replica identity full;
create table "2024 odd$" (id int primary key, "a b" int, "1st" int, "größe_x" int);
create table outbox (id uuid primary key, aggregatetype text not null, aggregateid text not null, type text, payload jsonb);

select fill(0);
insert into orders (customer, card, note, qty, at) values ('ann', '4111', 'first order', 1, '2024-02-03 04:05:06');
insert into lines values (1, 'k', 0);
