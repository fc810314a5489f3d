create table orders (id int primary key, state varchar(20) not null default 'open', total decimal(9,2));
-- streamed
create table kinds (
  a bigint unsigned not null auto_increment, b tinyint(1) default 0, c smallint, d mediumint, e integer, f boolean,
  g float, h double, i decimal, j bit(3), k date, l time(3), m datetime(6), n timestamp null default current_timestamp,
  o year, p char(2) character set latin1, q text, r longblob, s varbinary(9), t enum('x','y') default 'y', u set('v','w'),
  v json, w binary(4), x mediumtext comment 'words', y int unsigned, z numeric(7,3) default 1.5, zz point,
  primary key (a), key (c)
);
alter table orders add note text after id, add column placed datetime not null;
insert into orders (id, total, placed) values (1, 2, now());
alter table orders modify total decimal(12,2) not null default 0;
alter table orders change note remark varchar(99) first;
alter table orders rename column remark to note;
alter table orders alter state set default 'new';
create index by_state on orders (state);
drop index by_state on orders;
alter table orders drop column note;
create table pairs (a int, b int, primary key (b, a)) default charset latin1;
create table twin like pairs;
rename table twin to triplet;
alter table triplet rename to quad;
truncate pairs;
drop table quad;
drop table kinds, pairs;
