create table sample (
    id int primary key, flag tinyint(1), one bit(1), tiny tinyint not null, ut tinyint unsigned, us smallint unsigned, mi mediumint,
    ui int unsigned, ub bigint unsigned, f float, d double, price decimal(9, 2), whole decimal(4, 0),
    c char(3), v varchar(9), t text, b varbinary(4), e enum('x', 'y'), s set('p', 'q'),
    y year, day date, clock time(3), wall datetime(6), moment timestamp(6) null
) character set utf8mb4;
set time_zone = '+00:00';
insert into sample values
    (1, 1, 1, -128, 255, 65535, -5, 4294967295, 9007199254740993, 1.5, 0.1, -0.5, 12, 'a', 'é€😀', '', x'00ff', 'y', 'p,q',
     2024, '2024-02-29', '04:05:06.789', '2024-10-27 02:30:00.123456', '2024-03-31 00:30:00.123456');
insert into sample (id, tiny) values (2, 0)
