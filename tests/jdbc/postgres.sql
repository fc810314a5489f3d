create table sample (
    id int primary key, small smallint not null, big bigint, flag bool, r real, d float8,
    n2 numeric(2), n4 numeric(4), n9 numeric(9), n18 numeric(18), n19 numeric(19), price numeric(9, 2), wide numeric(30, 5),
    c char(3), v varchar(9) default 'none', t text, b bytea, u uuid, j json, jb jsonb, m money,
    day date, clock time, wall timestamp, moment timestamptz
);
insert into sample values
    (1, -2, 9007199254740993, true, 1.5, 0.1, -99, 9999, 999999999, 999999999999999999, 1, -0.5, 1.25,
     'a', 'é€😀', '', '\x00ff', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a":  1}', '{"a":  1}', 12.34,
     '2024-02-29', '04:05:06.789123', '2024-10-27 02:30:00.123456', '2024-03-31 02:30:00.123456+02'),
    (3, 0, 0, false, 0, 0, 0, 0, 0, 0, 0, 0, 0, '', '', ' ', '', null, null, null, 0,
     '1969-12-31', '23:59:59', '1969-12-31 23:59:59', '1969-12-31 23:59:59+00');
insert into sample (id, small, v) values (4, 0, null);
